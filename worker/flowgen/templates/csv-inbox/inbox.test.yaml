env: {LAKE_URL: "s3://my-bucket/lake"}
tests:
  - name: a batch of a file is written to the lake
    events:
      - data: [{number: 1, region: eu, total: "19.90", placed: "2031-04-09T07:00:00Z"}]
        meta: {file: lake/inbox/monday.csv}
    expect:
      parquet:
        fields: [{path: "s3://my-bucket/lake/orders"}]
        meta: [{file: lake/inbox/monday.csv}]
  - name: a file that cannot be written comes again, and does not hold back the next
    events:
      - {data: [{number: 1}], error: access denied}
      - {data: [{number: 2}]}
    stubs:
      parquet: [{error: access denied}, {result: {}}]
    expect:
      parquet: {received: [[{number: 1}], [{number: 2}]]}
