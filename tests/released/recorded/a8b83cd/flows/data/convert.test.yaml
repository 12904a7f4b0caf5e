tests:
  - name: zeros and digits are kept, and times become microseconds
    expect:
      show:
        received:
          - {account: "00123", amount: 12345678901234567.89, booked: 1769851800000000}
          - {account: "04567", amount: 0.10, booked: 1769852700000000}

  - name: an amount that is not a number fails
    events:
      - {data: [{account: "1", amount: lots}], error: amount}
