tests:
  - name: an order with an unknown column fails alone
    events:
      - data: {number: 1, region: eu, total: "9.90", placed: "2026-03-01T08:00:00Z"}
      - {data: {number: 2, region: eu, coupon: SPRING}, error: coupon}
    expect:
      lake:
        received: [[{number: 1, region: eu, total: 9.90, placed: "2026-03-01T08:00:00Z"}]]
