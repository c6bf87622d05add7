# For .gitlab-ci.yml, on a runner whose image has gputrace.
gpu-tests:
  tags: [gpu]
  timeout: 1h
  variables:
    GPUTRACE_DIR: $CI_PROJECT_DIR/gputrace-runs/$CI_JOB_ID
    # Less than the job's: a job that times out as a whole uploads nothing.
    RUNNER_SCRIPT_TIMEOUT: 50m
  script:
    - gputrace run -- pytest
    - gputrace check
  # This runs after a failure or a time-out too.
  after_script:
    - mkdir -p gputrace-report
    - gputrace pack -o gputrace-report/run.gtpack
    - gputrace reap --yes || true
    - gputrace report gputrace-report/run.gtpack -o gputrace-report/report.html
    - gputrace report gputrace-report/run.gtpack -o gputrace-report/junit.xml
  artifacts:
    when: always
    expose_as: GPU memory
    paths:
      - gputrace-report/
    reports:
      junit: gputrace-report/junit.xml
