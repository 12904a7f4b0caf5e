tests:
  - name: the tool adds tax
    events:
      - {data: {quantity: 2, cents: 450}, reply: {net: 900, gross: 1071}}
