env: {API_URL: "https://api.example", LAKE: "s3://lake"}
tests:
  - name: run 31 fetches the last day of January, and saves it under that day
    events:
      - meta: {run_number: 31}
    stubs:
      fetch: {result: [{id: 1, cents: 450}]}
    expect:
      fetch: {fields: [{endpoint: "https://api.example/orders?day=2026-01-31"}]}
      save:
        received: [[{id: 1, cents: 450}]]
        fields: [{file_name: "2026-01-31"}]

  - name: a day that cannot be fetched is not counted as done
    events:
      - {meta: {run_number: 2}, acked: false}
    stubs:
      fetch: {error: "503", transient: true}
    expect:
      save: {received: []}
