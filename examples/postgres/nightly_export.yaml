# Exports the invoices that changed since the last run as gzipped CSV files, and then posts their number to a chat.
# "Exporting changed rows" in docs/data/postgres.md explains it.
#
# flowgen run examples/postgres/nightly_export.yaml --credentials ./credentials --once --state state.db
flow:
  tasks:
    - generate:
        name: nightly
        cron: "0 2 * * *"
        catch_up: 12h
    - postgres_query:
        name: horizon
        credentials_path: shop/login.json
        query: | # an open transaction may still commit rows that carry the time of its start
          SELECT to_char(min(xact_start) AT TIME ZONE 'UTC' - interval '5s', 'YYYYMMDD"T"HH24MISS"Z"') AS stamp
          FROM pg_stat_activity
          WHERE datname = current_database() AND pg_has_role('pg_read_all_stats', 'USAGE')
    - script:
        name: window
        code: |
          let before = event.data[0].stamp;
          if before == () { throw "this login cannot see open transactions; grant it pg_read_all_stats"; }
          ctx.meta.since = ctx.cache.get("exported_before") ?? "00010101T000000Z";
          ctx.meta.day = timestamp_format(timestamp_now(), "%Y-%m-%d");
          ctx.cache.put("exported_before", before); // stored only if the whole run succeeds
          #{ since: ctx.meta.since, before: before }
    - postgres_query:
        name: changed
        credentials_path: shop/login.json
        query: |
          SELECT *, count(*) OVER () AS rows_in_export FROM invoices
          WHERE updated_at >= $1 AND updated_at < $2 ORDER BY id
        parameters: ["{{event.data.since}}", "{{event.data.before}}"]
        retry: {max_attempts: 1} # a retry would emit the first rows again, and spoil the count
    - script:
        name: measure
        code: |
          if event.data.is_empty() { return (); }
          ctx.meta.rows = event.data.len();
          ctx.meta.total = event.data[0].rows_in_export;
          ctx.meta.first_id = event.data[0].id;
          event.data
    - object_store:
        name: save
        operation: write
        path: "{{env.EXPORT_URL}}/{{event.meta.day}}"
        file_name: "since-{{event.meta.since}}-id-{{event.meta.first_id}}" # a repeated run replaces its own files
        format: csv
        compression: gzip
    - script:
        name: saved_rows
        code: event.meta.rows
    - buffer:
        name: all_files
        size: 100000
        timeout: 12h
        flush_on_completion: true
    - script:
        name: message
        code: | # the buffer also flushes when some of the files have failed
          if event.data.batch.sum() != event.meta.total { throw "only part of the export was written"; }
          #{ text: `Exported ${event.meta.total} invoices to ${event.meta.day}` }
    - http_request:
        name: chat
        method: POST
        endpoint: "{{env.CHAT_URL}}"
        payload: {from_event: true}
