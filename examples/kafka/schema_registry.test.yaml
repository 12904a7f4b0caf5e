tests:
  - name: the total keeps the order's key
    events:
      - {data: {id: A-1, quantity: 3, cents_each: 1250}, meta: {key: ada}}
    expect:
      totals:
        received: [{order: A-1, cents: 3750}]
        fields: [{message_key: ada}]
