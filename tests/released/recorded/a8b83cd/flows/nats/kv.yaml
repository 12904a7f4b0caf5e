# Makes the keys under `prices.` match a list, then reads one back.
flow:
  tasks:
    - generate:
        name: price_list
        count: 1
        payload:
          entries:
            - {key: tea, value: {cents: 350}}
            - {key: coffee, value: {cents: 420}}

    - nats_kv_store:
        name: sync
        url: "{{env.NATS_URL}}"
        bucket: shop
        operation: put
        key_prefix: prices.
        prune: true

    - nats_kv_store:
        name: look_up
        url: "{{env.NATS_URL}}"
        bucket: shop
        operation: get
        key: prices.tea

    - log:
        name: show
