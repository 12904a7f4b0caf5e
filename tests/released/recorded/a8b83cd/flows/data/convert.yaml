# Gives JSON rows exact types as Arrow, turns each into an Avro record, and prints them.
#
# flowgen run examples/data/convert.yaml --resources examples/data/resources
flow:
  tasks:
    - generate:
        name: payments
        count: 1
        payload:
          - {account: "00123", amount: "12345678901234567.89", booked: "2026-01-31T09:30:00Z"}
          - {account: "04567", amount: "0.10", booked: "2026-01-31T10:45:00+01:00"}
    - convert:
        name: typed
        target_format: arrow
        schema: {resource: payment.json}
    - convert:
        name: records
        target_format: avro
    - log:
        name: show
