# Saves a message that keeps failing as a dead letter, to replay once the script is fixed.
#
#   nats-server -js -a 127.0.0.1 -p 4222 -sd nats-data &
#   flowgen run --env-file local.env                           # samples.yaml publishes three orders
#   flowgen replay orders.yaml letters --env-file local.env    # after you fix resources/total.rhai
flow:
  tasks:
    - nats_jetstream_subscriber:
        name: orders
        url: "{{env.NATS_URL}}"
        subject: orders.new
        stream: {name: ORDERS, create_or_update: true}
        backoff: [200ms, 1s, 30s]
    - script:
        name: total
        code: {resource: total.rhai}
    - object_store:
        name: save_total
        operation: write
        path: "{{env.DATA}}/totals"
        file_name: "{{event.data.order}}"  # an order that comes twice replaces its own file
        format: json
  dead_letter:
    after: 3
    during_outage: wait  # an outage of the sink makes no letters
    tasks:
      - object_store:
          name: save_letter
          operation: write
          path: "{{env.DATA}}/letters"
          format: json
