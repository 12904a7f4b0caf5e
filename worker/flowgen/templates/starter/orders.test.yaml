tests:
  - name: each order is priced
    events:
      - data: {orders: [{id: A-1, quantity: 2, cents: 450}, {id: A-2, quantity: 1, cents: 100}]}
    expect:
      show:
        received:
          - {id: A-1, net: 900, gross: 1071}
          - {id: A-2, net: 100, gross: 119}

  - name: an order with no quantity fails the run
    events:
      - data: {orders: [{id: A-3, quantity: 0, cents: 450}]}
        error: A-3 has no quantity
