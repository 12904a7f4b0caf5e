# Logs a line every ten seconds of the clock, until it is stopped with Ctrl-C.
flow:
  tasks:
    - generate:
        name: tick
        cron: "*/10 * * * * *"
        timezone: Europe/Berlin

    - script:
        name: stamp
        code: |
          #{ due: timestamp_to_iso(event.data.system_info.last_run_time) }

    - log:
        name: show
