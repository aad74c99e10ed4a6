# For `prefect deploy`. `stagetune deploy CONFIG... --pool NAME` does the same with no file to edit.
#
#   STAGETUNE_CONFIG=/path/to/config.yaml prefect deploy --name default --pool NAME
name: stagetune

# Workers import the flow from their own installed Stagetune, so there is no code to fetch.
pull: []

deployments:
  - name: default
    description: Fine-tunes a model, skipping what is already done, and promotes it if it is better.
    entrypoint: stagetune.flows.sequential_finetune.sequential_finetune
    parameters:
      config: "{{ $STAGETUNE_CONFIG }}" # a path on the workers; blank runs the demo
    schedules: [] # for example: [{cron: "0 6 * * 6", timezone: Asia/Shanghai}]
    concurrency_limit: 1
    tags: [stagetune]
    work_pool:
      name: stagetune
      job_variables:
        env:
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          DO_NOT_TRACK: "1"
