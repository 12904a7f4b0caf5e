# Follows an application's log, and keeps its errors in a file of their own.
#
# pip install ./examples/plugin
# DATA=/tmp flowgen run examples/plugin/errors.yaml
# echo '{"level": "error", "message": "the disk is full"}' >> /tmp/app.jsonl
flow:
  tasks:
    - plugin:
        name: lines
        type: jsonl_tail
        max_deliver: 5
        config:
          path: "{{env.DATA}}/app.jsonl"
    - plugin:
        name: keep
        type: jsonl_append
        when: event.data.level == "error"
        max_in_flight: 1
        config:
          path: "{{env.DATA}}/errors.jsonl"
