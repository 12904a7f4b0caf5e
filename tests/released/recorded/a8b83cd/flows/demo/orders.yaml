# A shop's order feed, with no server: `make demo`, or `flowgen run examples/demo/orders.yaml`.
#
#   feed → orders → dedup ─┬→ price → by_country → totals → report
#                          └→ rejects → review
flow:
  name: orders
  tasks:
    - generate:
        name: feed
        count: 1
        payload:
          orders:
            - {id: A-1001, country: de, email: " Ada@Example.com", items: [{sku: kettle, qty: 1, cents: 4990}]}
            - {id: A-1002, country: fr, email: luc@example.com, items: [{sku: mug, qty: 4, cents: 850}]}
            - {id: A-1001, country: de, email: " Ada@Example.com", items: [{sku: kettle, qty: 1, cents: 4990}]}
            - {id: A-1003, country: de, email: max@example.com, items: []}
            - id: A-1004
              country: de
              email: mia@example.com
              items: [{sku: grinder, qty: 1, cents: 12900}, {sku: beans, qty: 2, cents: 1450}]

    - iterate:
        name: orders
        iterate_key: orders

    - script:
        name: dedup
        max_in_flight: 1
        code: |
          let key = "seen." + event.data.id;
          if ctx.cache.get(key) != () {
              print(`Skipping ${event.data.id}, which came twice`);
              return ();
          }
          ctx.cache.put(key, "1", 86400);
          event.data

    - script:
        name: price
        max_in_flight: 1
        code: |
          let order = event.data;
          if order.items.is_empty() {
              return ();
          }
          let cents = 0;
          for item in order.items {
              cents += item.qty * item.cents;
          }
          order.email.trim();
          #{ id: order.id, country: order.country.to_upper(), email: order.email.to_lower(), cents: cents }

    - buffer:
        name: by_country
        size: 100
        partition_key: "{{event.data.country}}"

    - script:
        name: totals
        code: |
          let orders = event.data.batch;
          #{
              country: event.data.partition_key,
              orders: orders.map(|order| `${order.id} for ${order.email}`),
              revenue_eur: orders.reduce(|sum, order| sum + order.cents, 0) / 100.0,
          }

    - log:
        name: report

    # A second branch. The feed is acknowledged only when both have finished with every order.
    - script:
        name: rejects
        depends_on: [dedup]
        code: |
          if event.data.items.is_empty() {
              #{ rejected: event.data.id, reason: "the order has no items" }
          }

    - log:
        name: review
        level: warn
