tests:
  - name: small orders are left out, and the rest are added up
    expect:
      show:
        received:
          - [{country: France, orders: 1, cents: 4000}, {country: Germany, orders: 2, cents: 2050}]

  - name: an order from an unknown country is kept
    events:
      - data: [{id: 5, code: XX, cents: 300}]
    expect:
      show:
        received:
          - [{country: Elsewhere, orders: 1, cents: 300}]

  - name: an order without an amount fails
    events:
      - {data: [{id: 6, code: DE}], error: cents}
