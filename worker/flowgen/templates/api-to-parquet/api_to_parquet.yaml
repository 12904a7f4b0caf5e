# Pulls new and changed orders from an API, page by page, and stores them as Parquet.
#
#   python3 orders_api.py 8080 &                              # a stand-in for your API
#   flowgen run --once --env-file local.env --state state.db  # run it again, and it fetches only what is new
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
