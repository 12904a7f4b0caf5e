# Copies a range of days from an API into one file for each day, and resumes after a stop.
#
#   python3 history_api.py 8090 &                        # a stand-in for your API
#   flowgen run --env-file local.env --state state.db    # exits when all days are done
flow:
  tasks:
    - generate:
        name: days
        count: 31
        payload: {first_day: "2026-01-01"}
    - script:
        name: day
        code: |
          let first = parse_datetime(event.data.first_day, "%Y-%m-%d");
          ctx.meta.day = timestamp_format(first + (event.meta.run_number - 1) * 86400, "%Y-%m-%d");
          #{ day: ctx.meta.day }
    - http_request:
        name: fetch
        endpoint: "{{env.API_URL}}/orders?day={{event.data.day}}"
    - object_store:
        name: save
        operation: write
        path: "{{env.LAKE}}/orders"
        file_name: "{{event.meta.day}}"  # a day that runs twice replaces its own file
        format: jsonl
