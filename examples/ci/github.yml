# Save as .github/workflows/gpu.yml.
name: GPU tests
on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e . pytest

      # With gputrace's repository checked out there. Or name it: OWNER/gputrace@TAG.
      - uses: ./.github/actions/gputrace
        id: gputrace
        with:
          run: pytest --gputrace-fail
          # Less than the job's, so that there is time to report, reap and upload the artifact.
          timeout: 50m
          reap: true

      - if: always() && steps.gputrace.outputs.verdict == 'incomplete'
        run: echo "::warning::gputrace did not see all of the run"
