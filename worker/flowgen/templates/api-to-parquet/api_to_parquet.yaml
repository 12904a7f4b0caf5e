# Pulls the orders that are new or changed from an API, page by page, and stores them as Parquet.
# The position moves only once the files are written. It survives a restart if the flow's state does.
#
# API_URL=http://localhost:8080 LAKE_URL=file:///tmp/lake flowgen run examples/http/api_to_parquet.yaml
flow:
  tasks:
    - generate:
        name: tick
        interval: 1m
    - http_request:
        name: orders
        endpoint: "{{env.API_URL}}/orders?sort=updated_at"
        rate_limit: 10/s
        records: data
        pagination: {type: cursor, from: meta.next, param: after, size: 500, size_param: limit}
        incremental: {field: updated_at, param: updated_since, initial: "2026-01-01T00:00:00Z"}
    - buffer:
        name: pages
        size: 20
        timeout: 10s
    - object_store:
        name: lake
        operation: write
        path: "{{env.LAKE_URL}}/orders"
        format: parquet
        compression: zstd
