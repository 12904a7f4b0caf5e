# A script that reads event.error is given failed events, and settles them. Without it, the second reading would fail
# the whole message and `flowgen run` would exit with 1.
flow:
  tasks:
    - generate:
        name: readings
        count: 1
        payload: ["21.5", "n/a", "19.0"]

    - iterate:
        name: each

    - script:
        name: parse
        code: |
          #{ celsius: parse_float(event.data) }

    - script:
        name: sort
        code: |
          if event.error != () {
              return #{ unreadable: event.data, task: ctx.meta.failed_task, cause: event.error };
          }
          event.data

    - log:
        name: show
