# Prices a few orders every five seconds and logs them, with no server.
#
#   flowgen run --once    # makes one run now, and exits
#   flowgen run --ui      # keeps running, and shows the flow in your browser
flow:
  tasks:
    - generate:
        name: feed
        interval: 5s
        payload:
          orders:
            - {id: A-1001, quantity: 2, cents: 450}
            - {id: A-1002, quantity: 1, cents: 12900}
    - iterate:
        name: orders
        iterate_key: orders
    - script:
        name: price
        code: {resource: price.rhai}
    - log:
        name: show
