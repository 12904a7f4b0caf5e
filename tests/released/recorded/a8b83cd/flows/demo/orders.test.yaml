tests:
  - name: orders are totalled by country, and an empty one is rejected
    expect:
      report:
        any_order: true
        received:
          - {country: DE, orders: [A-1001 for ada@example.com, A-1004 for mia@example.com], revenue_eur: 207.9}
          - {country: FR, orders: [A-1002 for luc@example.com], revenue_eur: 34}
      review: {received: [{rejected: A-1003, reason: the order has no items}]}
    expect_cache: {seen.A-1001: "1"}

  - name: an order that was seen before is skipped
    cache: {seen.A-1: "1"}
    events:
      - data: {orders: [{id: A-1, country: de, email: ada@example.com, items: [{qty: 1, cents: 100}]}]}
    expect:
      price: {received: []}

  - name: an order that fails is not remembered as seen
    events:
      - {data: {orders: [{id: A-1, items: [{qty: 1, cents: 100}]}]}, acked: false}
    expect_cache: {seen.A-1: null}
