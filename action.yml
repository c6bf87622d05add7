name: gputrace
description: Trace a command's GPU memory, name the test that left some behind, and upload the run

inputs:
  run:
    description: The command to trace, as a bash script
    required: true
  working-directory:
    description: Where it runs
    default: .
  flags:
    description: Further flags for `gputrace run`, such as `--follow-exec` or `--simulate 80GiB`
    default: ""
  timeout:
    description: How long the command may run, such as `50m`, `90s` or `2h`; a bare number is minutes
    default: ""
  fail-on:
    description: The verdict that fails the job, which is `findings`, `incomplete` (either) or `never`
    default: findings
  reap:
    description: Whether to end the processes that the command has left on the GPU
    default: "false"
  source-lines:
    description: Whether the artifact, the summary and the annotations show the text of source lines
    default: "true"
  artifact-name:
    description: The artifact's name, which must differ between the jobs of a matrix
    default: gputrace
  retention-days:
    description: How long the artifact is kept; by default, as the repository says
    default: ""

outputs:
  verdict:
    description: "`clean`, `findings` or `incomplete`"
    value: ${{ steps.report.outputs.verdict }}
  folder:
    description: The folder with run.gtpack, report.html, report.json and junit.xml
    value: ${{ steps.prepare.outputs.folder }}

# Inputs reach the scripts as variables, so that none is read as part of a script.
runs:
  using: composite
  steps:
    - name: Prepare
      id: prepare
      shell: bash
      env:
        FAIL_ON: ${{ inputs.fail-on }}
        REAP: ${{ inputs.reap }}
        SOURCE_LINES: ${{ inputs.source-lines }}
        TIMEOUT: ${{ inputs.timeout }}
      run: |
        refuse() { echo "::error title=gputrace::$1"; exit 2; }
        [[ $FAIL_ON =~ ^(findings|incomplete|never)$ ]] || refuse "fail-on must be findings, incomplete or never"
        [[ $REAP =~ ^(true|false)$ ]] || refuse "reap must be true or false"
        [[ $SOURCE_LINES =~ ^(true|false)$ ]] || refuse "source-lines must be true or false"
        seconds=
        if [[ -n $TIMEOUT ]]; then
          [[ $TIMEOUT =~ ^([1-9][0-9]{0,5})([smh]?)$ ]] || refuse "timeout must be a whole number with s, m or h, such as 50m"
          declare -A units=([s]=1 [m]=60 [h]=3600)
          seconds=$((BASH_REMATCH[1] * ${units[${BASH_REMATCH[2]:-m}]}))
        fi
        if ! command -v gputrace > /dev/null; then
          python3 -m pip install "$GITHUB_ACTION_PATH"
          command -v gputrace > /dev/null || refuse "pip put gputrace in a folder that is not on the PATH"
        fi
        work=$(mktemp -d "$RUNNER_TEMP/gputrace.XXXXXX")
        mkdir "$work/artifact"
        printf '%s\n' "run=$work/run" "folder=$work/artifact" "seconds=$seconds" >> "$GITHUB_OUTPUT"

    # A `timeout-minutes` on the action would end the steps after this one too.
    - name: Trace
      id: trace
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        TRACED_SCRIPT: ${{ inputs.run }}
        TRACED_FLAGS: ${{ inputs.flags }}
        TRACED_RUN: ${{ steps.prepare.outputs.run }}
        TRACED_SECONDS: ${{ steps.prepare.outputs.seconds }}
      run: |
        read -r -d '' -a flags <<< "$TRACED_FLAGS" || true
        # From a file, since a command line is recorded and a script may hold secrets.
        printf '%s\n' "$TRACED_SCRIPT" > "$TRACED_RUN.sh"
        limit=()
        if [[ -n $TRACED_SECONDS ]]; then
          echo "deadline=$(($(date +%s) + TRACED_SECONDS))" >> "$GITHUB_OUTPUT"
          # It signals its whole process group, so the script's children get the signal too.
          limit=(timeout --kill-after=30 "$TRACED_SECONDS")
        fi
        # With exec, the runner's signals reach gputrace.
        exec "${limit[@]}" gputrace run --dir "$TRACED_RUN" "${flags[@]}" -- bash -eo pipefail "$TRACED_RUN.sh"

    - name: Explain a time-out
      if: always() && steps.trace.outcome == 'failure' && inputs.timeout != ''
      shell: bash
      env:
        DEADLINE: ${{ steps.trace.outputs.deadline }}
        TIMEOUT: ${{ inputs.timeout }}
      run: |
        if [[ -n $DEADLINE ]] && (($(date +%s) >= DEADLINE)); then
          echo "::error title=gputrace::The command was stopped at its timeout of $TIMEOUT. The report shows the run until then."
        fi

    - name: Report
      id: report
      if: always() && steps.prepare.outcome == 'success'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        RUN: ${{ steps.prepare.outputs.run }}
        FOLDER: ${{ steps.prepare.outputs.folder }}
        SOURCE_LINES: ${{ inputs.source-lines }}
      run: |
        packed=$FOLDER/run.gtpack flags=() status=0
        [[ $SOURCE_LINES == true ]] || flags=(--no-source)
        if ! gputrace pack "$RUN" -o "$packed" "${flags[@]}"; then
          echo "::warning title=gputrace::The run could not be packed, so there is no report."
          echo verdict=incomplete >> "$GITHUB_OUTPUT"
          exit 0
        fi
        gputrace report "$packed" -o "$FOLDER/report.html"
        gputrace report "$packed" -o "$FOLDER/junit.xml"
        gputrace report "$packed" --format markdown >> "$GITHUB_STEP_SUMMARY"
        gputrace report "$packed" --format github
        gputrace check "$packed" --format json > "$FOLDER/report.json" || status=$?
        case $status in
          0) echo verdict=clean ;;
          1) echo verdict=findings ;;
          *) echo verdict=incomplete ;;
        esac >> "$GITHUB_OUTPUT"

    - name: Reap
      if: always() && steps.prepare.outcome == 'success' && inputs.reap == 'true'
      shell: bash
      env:
        RUN: ${{ steps.prepare.outputs.run }}
      run: gputrace reap --yes "$RUN"

    - name: Upload
      if: always() && steps.prepare.outcome == 'success'
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact-name }}
        path: ${{ steps.prepare.outputs.folder }}
        retention-days: ${{ inputs.retention-days }}

    - name: Judge
      if: inputs.fail-on != 'never'
      shell: bash
      env:
        VERDICT: ${{ steps.report.outputs.verdict }}
        FAIL_ON: ${{ inputs.fail-on }}
      run: |
        if [[ $VERDICT == findings || $VERDICT == "$FAIL_ON" ]]; then
          echo "gputrace: the verdict is $VERDICT; see the job's summary"
          exit 1
        fi
