tests:
  - name: an order is keyed by its customer
    stubs:
      orders: {result: {partition: 1, offset: 0}}
    expect:
      orders:
        received: [{id: $any, customer: ada, quantity: 3, cents_each: 1250}]
        fields: [{message_key: ada}]
