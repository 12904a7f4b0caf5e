{{- /* Written by `make generate`. */ -}}
{{- if .Values.crd.install -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  # Deleting the CRD would delete every Flow.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
  name: flows.flowgen.io
spec:
  group: flowgen.io
  scope: Namespaced
  names:
    kind: Flow
    listKind: FlowList
    plural: flows
    singular: flow
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Replicas
      type: integer
      jsonPath: .status.readyReplicas
    - name: Source
      type: string
      jsonPath: .status.source
    - name: Health
      type: string
      jsonPath: .status.health
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Backlog
      type: integer
      jsonPath: .status.backlog
    - name: Last-Success
      type: date
      jsonPath: .status.lastSuccessTime
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Affected
      type: integer
      jsonPath: .status.affectedReplicas
      priority: 1
    - name: Revision
      type: string
      jsonPath: .status.revision
      priority: 1
    - name: Address
      type: string
      jsonPath: .status.address
      priority: 1
    schema:
      openAPIV3Schema:
        description: A flow of tasks, which the Flowgen operator runs in worker pods.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                maxLength: 63
          spec:
            type: object
            properties:
              flow:
                type: object
                properties:
                  tasks:
                    type: array
                    items:
                      type: object
                      properties:
                        generate:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            payload:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The event's data, not templated.
                            interval:
                              type: string
                              description: The time between runs; the first comes one interval after the first start.
                            cron:
                              type: string
                              description: When to run, as a cron expression.
                            timezone:
                              type: string
                              description: The IANA time zone of `cron`.
                            catch_up:
                              type: string
                              description: Cron times that passed while no worker was running still run if they are at most
                                this old.
                            count:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              pattern: ^(unlimited|none)$
                              description: Stop after this many successful runs; alone, they follow each other at once.
                            allow_rerun:
                              type: boolean
                              description: Count from zero at each start, rather than from the stored count.
                            ack_timeout:
                              type: string
                              description: A run that takes longer counts as failed.
                          required:
                          - name
                          description: Emits an event on a schedule, or a fixed number of times.
                        iterate:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            iterate_key:
                              type: string
                              description: The top-level key that holds the array; unset, the data itself is the array.
                          required:
                          - name
                          description: Emits each element of an array as its own event, in order.
                        buffer:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            size:
                              type: integer
                              minimum: 1
                              description: Events per batch.
                            timeout:
                              type: string
                              description: The longest that a batch waits, from its first event.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes that it holds, such as 32MiB, or `unlimited`.
                            partition_key:
                              type: string
                              description: Keeps one batch, with its own timer, for each value.
                            flush_on_completion:
                              type: boolean
                              description: Batches each source message apart, and flushes once no more of it can arrive.
                          required:
                          - name
                          - size
                          description: Gathers events into batches.
                        convert:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            target_format:
                              type: string
                              enum:
                              - json
                              - arrow
                              - avro
                              - bytes
                              description: The format to convert to. `bytes` takes base64 text, or a file that was uploaded
                                in a form.
                            schema:
                              x-kubernetes-preserve-unknown-fields: true
                              description: An Arrow or Avro schema in JSON; unset, the types come from the data.
                            extra_columns:
                              type: string
                              enum:
                              - warn
                              - drop
                              - fail
                              description: 'For a column that the schema lacks: drop it with a warning, drop it, or fail.'
                          required:
                          - name
                          description: Converts the data among JSON, Arrow and Avro, or base64 text to bytes.
                        log:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            level:
                              type: string
                              enum:
                              - trace
                              - debug
                              - info
                              - warn
                              - error
                              description: The level of the log line.
                            include_meta:
                              type: boolean
                              description: Log the event's meta too.
                          required:
                          - name
                          description: Logs each event's data, and passes the event on unchanged.
                        validate:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            schema:
                              x-kubernetes-preserve-unknown-fields: true
                              description: 'A JSON Schema: a map, JSON text, or the resource that holds it.'
                          required:
                          - name
                          - schema
                          description: Checks each event's data against a JSON Schema.
                        script:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            code:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The script, or the resource that holds it.
                            engine:
                              type: string
                              enum:
                              - rhai
                              description: The script's language.
                            limits:
                              type: object
                              properties:
                                max_operations:
                                  type: integer
                                  minimum: 1
                                  maximum: 1000000000000
                                  description: Steps of the interpreter.
                                max_call_depth:
                                  type: integer
                                  minimum: 1
                                  maximum: 1024
                                  description: Nested function calls.
                                max_string_size:
                                  type: integer
                                  minimum: 1
                                  maximum: 1073741824
                                  description: Bytes in one string.
                                max_array_size:
                                  type: integer
                                  minimum: 1
                                  maximum: 100000000
                                  description: Items in one array or blob.
                                max_map_size:
                                  type: integer
                                  minimum: 1
                                  maximum: 100000000
                                  description: Keys in one map.
                                max_expr_depth:
                                  type: integer
                                  minimum: 1
                                  maximum: 1024
                                  description: Nesting of expressions in the code.
                                max_function_expr_depth:
                                  type: integer
                                  minimum: 1
                                  maximum: 1024
                                  description: Nesting of expressions inside a function.
                                max_memory:
                                  type: integer
                                  minimum: 16777216
                                  maximum: 4294967296
                                  description: Bytes held, on top of four copies of the input.
                                timeout:
                                  type: string
                                  description: Running time.
                              description: What one run may use.
                            handles_failed:
                              x-kubernetes-preserve-unknown-fields: true
                              description: Whether it runs on failed events, or only on `permanent` ones; by default, if it
                                reads event.error.
                            returns:
                              type: string
                              enum:
                              - data
                              - events
                              description: With events, an array is many events and a map's data, subject and id keys describe
                                one.
                          required:
                          - name
                          - code
                          description: Runs a Rhai script to transform, filter, enrich or route events.
                        python:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            code:
                              x-kubernetes-preserve-unknown-fields: true
                              description: Code that defines `process`, or the resource that holds it.
                            function:
                              type: string
                              description: Or an installed function, as package.module:name.
                            params:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              description: What `setup` is called with.
                            params_from:
                              type: object
                              additionalProperties:
                                type: object
                                properties:
                                  resource:
                                    type: string
                                    minLength: 1
                                    description: The key of a resource, such as scripts/transform.rhai.
                                required:
                                - resource
                                description: Text that is kept outside the flow file.
                              description: 'More params, each the text of a `{resource: key}`.'
                            run_in:
                              type: string
                              enum:
                              - thread
                              - loop
                              - process
                              description: '`loop` suits quick functions, and `process` CPU-bound ones.'
                            timeout:
                              type: string
                              description: The longest wait for a result, or a generator's next value.
                            handles_failed:
                              x-kubernetes-preserve-unknown-fields: true
                              description: Whether it runs on failed events, or only on `permanent` ones.
                          required:
                          - name
                          description: Calls your own Python function for each event.
                        sql:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            query:
                              x-kubernetes-preserve-unknown-fields: true
                              description: One SELECT statement, inline or as a resource.
                            parameters:
                              type: array
                              items:
                                x-kubernetes-preserve-unknown-fields: true
                              maxItems: 1000
                              description: Values for $1, $2 and so on.
                            tables:
                              type: object
                              additionalProperties:
                                type: object
                                properties:
                                  format:
                                    type: string
                                    enum:
                                    - auto
                                    - parquet
                                    - csv
                                    - avro
                                    - json
                                    - jsonl
                                    - bytes
                                    - xlsx
                                    description: The file format. `auto` follows the extension on read, and the data on write.
                                  compression:
                                    type: string
                                    enum:
                                    - none
                                    - snappy
                                    - gzip
                                    - zstd
                                    - lz4
                                    - brotli
                                    - zip
                                    - bzip2
                                    - xz
                                    description: How a written file is compressed. On read, `gzip`, `zstd`, `zip` or `none`
                                      overrides the extension.
                                  max_unpacked_bytes:
                                    x-kubernetes-int-or-string: true
                                    minimum: 1
                                    description: The most that a file may unpack to. Unset, 64GiB; 4GiB for a workbook; 128MiB
                                      for a file read whole.
                                  members:
                                    type: string
                                    description: Which files of a zip archive are read, such as `*.csv`. Unset, all of them.
                                  sheet:
                                    x-kubernetes-int-or-string: true
                                    description: The sheet to read, by name or counted from 1. Unset, the only one in use.
                                  batch_size:
                                    type: integer
                                    minimum: 1
                                    maximum: 10000000
                                    description: Rows in each event read from CSV, a sheet, Parquet or JSON Lines.
                                  has_header:
                                    type: boolean
                                    description: Whether a CSV file or a sheet starts with the names of its columns.
                                  delimiter:
                                    type: string
                                    description: What separates CSV fields. Unset, it is found in the file on read, and is
                                      a comma on write.
                                  quote:
                                    type: string
                                    enum:
                                    - '"'
                                    - ''''
                                    - none
                                    description: What quotes the cells of a CSV file that is read.
                                  escape:
                                    type: string
                                    enum:
                                    - backslash
                                    description: Set for a CSV file that has a backslash before inner quotes.
                                  ragged_rows:
                                    type: boolean
                                    description: Read a short CSV row with nulls at its end, and ignore spare delimiters there.
                                  null_values:
                                    type: array
                                    items:
                                      type: string
                                    description: Cells of a CSV file or a sheet that are read as null, such as `N/A`.
                                  encoding:
                                    type: string
                                    description: The encoding of a text file that is read and has no byte-order mark, such
                                      as windows-1252.
                                  skip_rows:
                                    type: integer
                                    minimum: 0
                                    maximum: 1000000
                                    description: Lines to skip at the top of a CSV file or a sheet.
                                  decimal_mark:
                                    type: string
                                    enum:
                                    - .
                                    - ','
                                    description: The decimal mark of the numbers in a CSV file that is read.
                                  infer_types_from:
                                    type: string
                                    enum:
                                    - start
                                    - whole_file
                                    description: What CSV column types are taken from.
                                  schema:
                                    x-kubernetes-preserve-unknown-fields: true
                                    description: The types of the columns, as an Arrow or Avro schema in JSON.
                                  resource:
                                    type: string
                                    minLength: 1
                                    description: The key of the file, such as countries.csv.
                                required:
                                - resource
                                description: A file among the resources, which is read once, at start.
                              description: Lookup tables, by the name that the query uses.
                            schema:
                              x-kubernetes-preserve-unknown-fields: true
                              description: Columns that `event` always has, and their types, as an Arrow or Avro schema.
                            batch_size:
                              type: integer
                              minimum: 1
                              maximum: 10000000
                              description: The most rows in one event. Unset, as many as the input has, or 10,000.
                            timeout:
                              type: string
                              description: How long a query may work on one event.
                            max_memory:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most memory for one query and for one lookup table. Unset, 256MiB.
                          required:
                          - name
                          - query
                          description: Runs a DuckDB query over each event's rows, and emits the result as Arrow batches.
                        http_endpoint:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            endpoint:
                              type: string
                              description: The path, such as /orders or /orders/{id}; parameters go to meta.params.
                            method:
                              type: string
                              enum:
                              - GET
                              - POST
                              - PUT
                              - DELETE
                              - PATCH
                              - HEAD
                              description: The method to answer.
                            headers:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The headers to copy to meta.headers, as a list or as the keys of a map.
                            response:
                              type: string
                              enum:
                              - result
                              - empty
                              description: Whether the caller gets the flow's result; by default only a GET does.
                            credentials_path:
                              type: string
                              minLength: 1
                              description: A file with the bearer token or password that callers must give, instead of the
                                server's.
                            auth:
                              type: object
                              properties:
                                required:
                                  type: boolean
                                  description: Refuse callers with no token that the listener's `auth` accepts.
                              description: Whether callers must be signed-in users.
                            ack_timeout:
                              type: string
                              description: How long a caller waits, for the flow to take the request and to finish it.
                            max_body_bytes:
                              type: integer
                              minimum: 1
                              description: The largest body, after decompression.
                            signature:
                              type: object
                              properties:
                                scheme:
                                  type: string
                                  enum:
                                  - stripe
                                  - github
                                  - hmac_sha256
                                  description: The sender's way of signing.
                                credentials_path:
                                  type: string
                                  minLength: 1
                                  description: A file with `secret`, or `secrets` while one replaces another.
                                tolerance:
                                  type: string
                                  description: How far a signed time may be from now.
                                header:
                                  type: string
                                  description: The signature's header; for hmac_sha256 it is X-Signature unless set.
                                timestamp_header:
                                  type: string
                                  description: A header with Unix seconds, if `<seconds>.<body>` is what is signed.
                              required:
                              - scheme
                              - credentials_path
                              description: Refuse a body that is not signed with a shared secret.
                            stream:
                              type: boolean
                              description: 'Answer with server-sent events: progress, then the result.'
                          required:
                          - name
                          - endpoint
                          description: Turns each HTTP request into an event, and answers once the flow has finished with
                            it.
                        http_request:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            endpoint:
                              type: string
                              description: The URL. Event values inside it are percent-encoded.
                            method:
                              type: string
                              enum:
                              - GET
                              - POST
                              - PUT
                              - DELETE
                              - PATCH
                              - HEAD
                              description: The method to use.
                            headers:
                              type: object
                              additionalProperties:
                                type: string
                              description: Headers to send; the values are templates.
                            payload:
                              type: object
                              properties:
                                from_event:
                                  type: boolean
                                  description: Send the event's data.
                                object:
                                  x-kubernetes-preserve-unknown-fields: true
                                  description: A map or list whose strings are templates, or one placeholder.
                                input:
                                  type: string
                                  description: JSON text, in which placeholders are escaped; or raw text.
                                send_as:
                                  type: string
                                  enum:
                                  - json
                                  - urlencoded
                                  - queryparams
                                  - raw
                                  description: As JSON, a form or the URL's query, which need a flat map, or text or bytes
                                    as they are.
                              description: What to send.
                            response_type:
                              type: string
                              enum:
                              - json
                              - text
                              - bytes
                              description: How to read the answer; json gives text if it is not JSON. Left unset, one that
                                is not text is bytes.
                            response_encoding:
                              type: string
                              description: The answer's charset, such as windows-1252, for a server that names none or a wrong
                                one.
                            timeout:
                              type: string
                              description: The longest that one attempt may take, or `none`.
                            connect_timeout:
                              type: string
                              description: The longest that connecting may take, or `none`.
                            max_response_bytes:
                              type: integer
                              minimum: 1
                              description: The largest answer, after decompression.
                            credentials_path:
                              type: string
                              minLength: 1
                              description: A file with a bearer token, a password or an OAuth client to log in with.
                            accept_status:
                              type: array
                              items:
                                type: integer
                                minimum: 200
                                maximum: 599
                              maxItems: 400
                              description: Statuses, such as 404, whose answers are results.
                            response_headers:
                              type: array
                              items:
                                type: string
                              maxItems: 100
                              description: The headers to copy to meta.response.headers.
                            records:
                              type: string
                              description: The dotted path of the array to emit, or `.` for the whole answer.
                            allow_missing_records:
                              type: boolean
                              description: Take an answer that lacks `records` as having none.
                            pagination:
                              type: object
                              properties:
                                type:
                                  type: string
                                  enum:
                                  - link_header
                                  - next_url
                                  - cursor
                                  - page
                                  - offset
                                  description: How the API names the next page.
                                from:
                                  type: string
                                  description: Where the answer has the next URL or cursor.
                                from_header:
                                  type: string
                                  minLength: 1
                                  description: The header that has it, instead of `from`.
                                param:
                                  type: string
                                  minLength: 1
                                  description: The parameter for the cursor, page number or offset.
                                start:
                                  type: integer
                                  minimum: 0
                                  description: The first page number (1) or offset (0).
                                size:
                                  type: integer
                                  minimum: 1
                                  description: The records to ask for in each page.
                                size_param:
                                  type: string
                                  minLength: 1
                                  description: The parameter for `size`.
                                send_in:
                                  type: string
                                  enum:
                                  - query
                                  - body
                                  description: Where the parameters go. In a JSON body, their names are dotted paths.
                                has_more:
                                  type: string
                                  description: Where the answer says whether another page follows.
                                total:
                                  type: string
                                  description: Where the answer has the number of records in all pages.
                                max_pages:
                                  type: integer
                                  minimum: 1
                                  description: Stop after this many pages.
                              required:
                              - type
                              description: Fetch page after page, and emit each.
                            incremental:
                              type: object
                              properties:
                                field:
                                  type: string
                                  description: 'The field of a record that grows: a number, an ISO time, or text that sorts.'
                                param:
                                  type: string
                                  minLength: 1
                                  description: The parameter that gets the greatest value so far.
                                initial:
                                  x-kubernetes-preserve-unknown-fields: true
                                  description: The value for the first run; unset, that sends none.
                                send_in:
                                  type: string
                                  enum:
                                  - query
                                  - body
                                  description: Where the parameter goes. In a JSON body, its name is a dotted path.
                                id_field:
                                  type: string
                                  description: Tells apart records of equal value, instead of their whole content.
                                ascending:
                                  type: boolean
                                  description: The API sorts by `field`, least first, so a run may stop at `max_pages`.
                                scope:
                                  type: string
                                  description: One value is kept for each text of this, instead of each URL and payload.
                              required:
                              - field
                              - param
                              description: Fetch only the records that are new since the last run.
                          required:
                          - name
                          - endpoint
                          description: Calls an HTTP server for each event, and emits the body of its answer.
                        kafka_subscribe:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            ack_timeout:
                              type: string
                              description: A message that the flow has not finished by then is delivered again.
                            max_deliver:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              pattern: ^(unlimited|none)$
                              description: Skip a message after it has failed this often on its own; this loses it. Unset,
                                never.
                            backoff:
                              type: array
                              items:
                                type: string
                              maxItems: 100
                              description: Waits between deliveries, the last repeating; by default they grow as `retry` says.
                            brokers:
                              type: string
                              description: Brokers to start from, as host:port with commas between.
                            topic:
                              type: string
                              description: The topic to read.
                            credentials_path:
                              type: string
                              minLength: 1
                              description: A JSON file with `sasl` and `ssl` settings.
                            group_id:
                              type: string
                              minLength: 1
                              maxLength: 255
                              description: The consumer group; by default flowgen.<flow identity>.<task>.
                            start_offset:
                              type: string
                              description: 'Where a group that has no offsets starts: `earliest`, `latest` or an RFC 3339
                                time.'
                            session_timeout:
                              type: string
                              description: A worker that is silent for this long loses its partitions.
                            max_poll_interval:
                              type: string
                              description: How long the group waits for a worker to rejoin in a rebalance.
                            schema_registry:
                              type: object
                              properties:
                                url:
                                  type: string
                                  description: The registry, or several of its nodes with commas between.
                                credentials_path:
                                  type: string
                                  minLength: 1
                                  description: A JSON file with `basic_auth`, `bearer_auth` or `oauth2_client_credentials`,
                                    and `ssl`.
                                timeout:
                                  type: string
                                  description: The longest wait for one answer, before asking again.
                                value:
                                  type: boolean
                                  description: Decode values.
                                key:
                                  type: boolean
                                  description: Decode keys, into `meta.key`.
                                allow_unframed:
                                  type: boolean
                                  description: Read what has no schema id as if there were no registry; else it fails.
                                validate_json:
                                  type: boolean
                                  description: Fail a record that breaks its JSON Schema.
                              required:
                              - url
                              description: Decode Avro and JSON that carry a registry's schema id.
                          required:
                          - name
                          - topic
                          description: Reads a Kafka topic in a consumer group, and commits an offset once every record before
                            it has succeeded.
                        kafka_produce:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            brokers:
                              type: string
                              description: Brokers to start from, as host:port with commas between.
                            topic:
                              type: string
                              description: The topic to write to.
                            credentials_path:
                              type: string
                              minLength: 1
                              description: A JSON file with `sasl` and `ssl` settings.
                            message_key:
                              type: string
                              description: The record's key, which picks its partition.
                            headers:
                              type: object
                              additionalProperties:
                                type: string
                              description: Headers to write; the values are templates.
                            copy_headers:
                              type: boolean
                              description: Also write those in `meta.headers`, but for names that `headers` has.
                            schema_registry:
                              type: object
                              properties:
                                url:
                                  type: string
                                  description: The registry, or several of its nodes with commas between.
                                credentials_path:
                                  type: string
                                  minLength: 1
                                  description: A JSON file with `basic_auth`, `bearer_auth` or `oauth2_client_credentials`,
                                    and `ssl`.
                                timeout:
                                  type: string
                                  description: The longest wait for one answer, before asking again.
                                value:
                                  type: object
                                  properties:
                                    format:
                                      type: string
                                      enum:
                                      - avro
                                      - json
                                      - plain
                                      description: 'The language of `schema`: Avro or JSON Schema. `plain` writes without
                                        the registry.'
                                    schema:
                                      x-kubernetes-preserve-unknown-fields: true
                                      description: The schema to write with.
                                    references:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          name:
                                            type: string
                                            minLength: 1
                                            description: The Avro type's full name, or the URL in the JSON Schema's `$ref`.
                                          subject:
                                            type: string
                                            minLength: 1
                                            description: The subject that it is registered under.
                                          version:
                                            type: integer
                                            minimum: 1
                                            description: Its version there.
                                        required:
                                        - name
                                        - subject
                                        - version
                                        description: A registered schema that this one uses.
                                      description: The registered schemas that `schema` uses.
                                    auto_register:
                                      type: boolean
                                      description: Register a schema that the subject lacks; else it must be there.
                                    version:
                                      type: string
                                      description: 'Write with this version of the subject: a number, or `latest`.'
                                    subject_naming:
                                      type: string
                                      enum:
                                      - topic
                                      - record
                                      - topic_record
                                      description: The subject is `<topic>-value` or `<topic>-key`, the record's name, or
                                        `<topic>-<record's name>`.
                                    subject:
                                      type: string
                                      minLength: 1
                                      description: The subject, whatever the topic and the record.
                                  description: How values are written.
                                key:
                                  type: object
                                  properties:
                                    format:
                                      type: string
                                      enum:
                                      - avro
                                      - json
                                      - plain
                                      description: 'The language of `schema`: Avro or JSON Schema. `plain` writes without
                                        the registry.'
                                    schema:
                                      x-kubernetes-preserve-unknown-fields: true
                                      description: The schema to write with.
                                    references:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          name:
                                            type: string
                                            minLength: 1
                                            description: The Avro type's full name, or the URL in the JSON Schema's `$ref`.
                                          subject:
                                            type: string
                                            minLength: 1
                                            description: The subject that it is registered under.
                                          version:
                                            type: integer
                                            minimum: 1
                                            description: Its version there.
                                        required:
                                        - name
                                        - subject
                                        - version
                                        description: A registered schema that this one uses.
                                      description: The registered schemas that `schema` uses.
                                    auto_register:
                                      type: boolean
                                      description: Register a schema that the subject lacks; else it must be there.
                                    version:
                                      type: string
                                      description: 'Write with this version of the subject: a number, or `latest`.'
                                    subject_naming:
                                      type: string
                                      enum:
                                      - topic
                                      - record
                                      - topic_record
                                      description: The subject is `<topic>-value` or `<topic>-key`, the record's name, or
                                        `<topic>-<record's name>`.
                                    subject:
                                      type: string
                                      minLength: 1
                                      description: The subject, whatever the topic and the record.
                                  description: How `message_key` is written; unset, without the registry.
                              required:
                              - url
                              description: Write Avro or JSON with a registry's schema id.
                            compression:
                              type: string
                              enum:
                              - none
                              - gzip
                              - snappy
                              - lz4
                              - zstd
                              description: How batches are compressed.
                            create_or_update:
                              type: boolean
                              description: Create the topic if it is missing; an existing one is never changed.
                            topic_options:
                              type: object
                              properties:
                                partitions:
                                  type: integer
                                  minimum: 1
                                  maximum: 1000000
                                  description: The number of partitions.
                                replication_factor:
                                  type: integer
                                  minimum: 1
                                  maximum: 32767
                                  description: The number of brokers that hold each partition; by default the cluster's own
                                    setting.
                                retention:
                                  type: string
                                  description: How long records are kept, as retention.ms.
                                config:
                                  type: object
                                  additionalProperties:
                                    type: string
                                  description: Kafka's own topic settings, which win over `retention`.
                              description: How a missing topic is created.
                            ack_timeout:
                              type: string
                              description: The longest wait for the brokers in one attempt.
                          required:
                          - name
                          - topic
                          description: Writes each event's data as one Kafka record, and emits `{topic, partition, offset}`
                            once all replicas have it.
                        nats_jetstream_subscriber:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            ack_timeout:
                              type: string
                              description: A message that the flow has not finished by then is delivered again.
                            max_deliver:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              pattern: ^(unlimited|none)$
                              description: Skip a message after it has failed this often on its own; this loses it. Unset,
                                never.
                            backoff:
                              type: array
                              items:
                                type: string
                              maxItems: 100
                              description: Waits between deliveries, the last repeating; by default they grow as `retry` says.
                            url:
                              type: string
                              description: The server, or several with commas between them.
                            credentials_path:
                              type: string
                              description: A file with an nkey, a .creds login, a user, a token or TLS settings.
                            domain:
                              type: string
                              pattern: ^[^\s\x00-\x1f.*>]+$
                              maxLength: 255
                              description: The JetStream domain, such as a hub's behind a leaf node; by default that of the
                                server.
                            subject:
                              type: string
                              description: The subject to read; wildcards are allowed.
                            stream:
                              type: object
                              properties:
                                name:
                                  type: string
                                  description: The stream's name.
                                create_or_update:
                                  type: boolean
                                  description: Apply the other fields at start.
                                take_over:
                                  type: boolean
                                  description: Become the stream's owner, who alone may make changes that remove messages.
                                subjects:
                                  type: array
                                  items:
                                    type: string
                                  description: Added to those it has; a new stream defaults to the task's subject.
                                description:
                                  type: string
                                  description: A note for people.
                                replicas:
                                  type: integer
                                  minimum: 1
                                  maximum: 5
                                  description: How many servers of a cluster hold the stream.
                                retention:
                                  type: string
                                  enum:
                                  - limits
                                  - interest
                                  - workqueue
                                  - work_queue
                                  description: What keeps a message in the stream.
                                discard:
                                  type: string
                                  enum:
                                  - old
                                  - new
                                  description: Which messages go when a limit is reached.
                                max_age:
                                  type: string
                                  description: How long messages are kept.
                                duplicate_window:
                                  type: string
                                  description: How long message ids are remembered.
                                max_messages:
                                  type: integer
                                  description: The most messages.
                                max_messages_per_subject:
                                  type: integer
                                  description: The most messages of one subject.
                                max_bytes:
                                  type: integer
                                  description: The most bytes.
                                max_message_size:
                                  type: integer
                                  description: The largest message, in bytes.
                                max_consumers:
                                  type: integer
                                  description: The most consumers.
                                discard_new_per_subject:
                                  type: boolean
                                  description: 'Apply `discard: new` to each subject''s limit.'
                                allow_direct:
                                  type: boolean
                                  description: Let any replica answer reads.
                                allow_rollup:
                                  type: boolean
                                  description: Let a message replace earlier ones.
                                deny_delete:
                                  type: boolean
                                  description: Forbid deleting messages.
                                deny_purge:
                                  type: boolean
                                  description: Forbid purging.
                              required:
                              - name
                              description: By default, the stream that holds the subject.
                            durable_name:
                              type: string
                              description: The consumer's name; by default it comes from the flow and the task.
                            start_at:
                              type: string
                              description: 'Where a new consumer starts: `beginning`, `new`, or a time such as 2026-01-31T08:00:00Z.'
                            max_messages_per_batch:
                              type: integer
                              minimum: 1
                              description: The most messages in one pull; at 1 nothing overtakes a message.
                            batch_expires:
                              type: string
                              description: How long a pull waits at the server.
                            ack_wait:
                              type: string
                              description: How soon a dead worker's messages are delivered again; by default `ack_timeout`,
                                or 30s.
                            max_ack_pending:
                              type: integer
                              minimum: -1
                              description: The most unacknowledged messages of all replicas, or -1; by default enough for
                                the flow.
                            max_waiting:
                              type: integer
                              minimum: 1
                              description: The most pulls that may wait at the server.
                            throttle:
                              type: string
                              description: The least time between two messages, in each replica.
                          required:
                          - name
                          - subject
                          description: Reads a JetStream stream through a durable consumer, which replicas share.
                        nats_jetstream_publisher:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            url:
                              type: string
                              description: The server, or several with commas between them.
                            credentials_path:
                              type: string
                              description: A file with an nkey, a .creds login, a user, a token or TLS settings.
                            domain:
                              type: string
                              pattern: ^[^\s\x00-\x1f.*>]+$
                              maxLength: 255
                              description: The JetStream domain, such as a hub's behind a leaf node; by default that of the
                                server.
                            subject:
                              type: string
                              description: The subject to publish to.
                            stream:
                              type: object
                              properties:
                                name:
                                  type: string
                                  description: The stream's name.
                                create_or_update:
                                  type: boolean
                                  description: Apply the other fields at start.
                                take_over:
                                  type: boolean
                                  description: Become the stream's owner, who alone may make changes that remove messages.
                                subjects:
                                  type: array
                                  items:
                                    type: string
                                  description: Added to those it has; a new stream defaults to the task's subject.
                                description:
                                  type: string
                                  description: A note for people.
                                replicas:
                                  type: integer
                                  minimum: 1
                                  maximum: 5
                                  description: How many servers of a cluster hold the stream.
                                retention:
                                  type: string
                                  enum:
                                  - limits
                                  - interest
                                  - workqueue
                                  - work_queue
                                  description: What keeps a message in the stream.
                                discard:
                                  type: string
                                  enum:
                                  - old
                                  - new
                                  description: Which messages go when a limit is reached.
                                max_age:
                                  type: string
                                  description: How long messages are kept.
                                duplicate_window:
                                  type: string
                                  description: How long message ids are remembered.
                                max_messages:
                                  type: integer
                                  description: The most messages.
                                max_messages_per_subject:
                                  type: integer
                                  description: The most messages of one subject.
                                max_bytes:
                                  type: integer
                                  description: The most bytes.
                                max_message_size:
                                  type: integer
                                  description: The largest message, in bytes.
                                max_consumers:
                                  type: integer
                                  description: The most consumers.
                                discard_new_per_subject:
                                  type: boolean
                                  description: 'Apply `discard: new` to each subject''s limit.'
                                allow_direct:
                                  type: boolean
                                  description: Let any replica answer reads.
                                allow_rollup:
                                  type: boolean
                                  description: Let a message replace earlier ones.
                                deny_delete:
                                  type: boolean
                                  description: Forbid deleting messages.
                                deny_purge:
                                  type: boolean
                                  description: Forbid purging.
                              required:
                              - name
                              description: A stream to create or update at start.
                            msg_id:
                              type: string
                              description: The stream drops a second message with this id; by default only repeats.
                            headers:
                              type: object
                              additionalProperties:
                                type: string
                              description: More headers to send.
                            ack_timeout:
                              type: string
                              description: How long to wait for the server's answer.
                          required:
                          - name
                          - subject
                          description: Publishes each event's data to JetStream, and waits until the server has stored it.
                        nats_kv_store:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            url:
                              type: string
                              description: The server, or several with commas between them.
                            credentials_path:
                              type: string
                              description: A file with an nkey, a .creds login, a user, a token or TLS settings.
                            domain:
                              type: string
                              pattern: ^[^\s\x00-\x1f.*>]+$
                              maxLength: 255
                              description: The JetStream domain, such as a hub's behind a leaf node; by default that of the
                                server.
                            bucket:
                              type: string
                              description: The bucket, which is created if it is missing.
                            operation:
                              type: string
                              enum:
                              - put
                              - get
                              - list
                              - delete
                              description: What to do.
                            key:
                              type: string
                              description: The key to get, put or delete.
                            key_prefix:
                              type: string
                              description: What the keys start with, for `list` and a `put` of entries.
                            include_values:
                              type: boolean
                              description: Makes `list` return the values too.
                            prune:
                              type: boolean
                              description: Makes a `put` of entries delete the other keys under the prefix.
                            allow_empty:
                              type: boolean
                              description: Lets `prune` delete every key when there are no entries.
                            ttl:
                              type: string
                              description: How long a put key lives; the put also erases the key's history. Needs NATS 2.11.
                            history:
                              type: integer
                              minimum: 1
                              maximum: 64
                              description: The values kept for each key in a new bucket.
                            replicas:
                              type: integer
                              minimum: 1
                              maximum: 5
                              description: How many servers of a cluster hold a new bucket.
                          required:
                          - name
                          - bucket
                          - operation
                          description: Reads, writes, lists or deletes keys in a NATS key-value bucket.
                        git_sync:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            repository_url:
                              type: string
                              description: An HTTPS or HTTP address, or a local repository's absolute path.
                            branch:
                              type: string
                              description: The branch to follow.
                            path:
                              type: string
                              description: The folder to emit, instead of the whole repository.
                            clone_path:
                              type: string
                              description: The folder for temporary files. Nothing in it is changed or deleted.
                            credentials_path:
                              type: string
                              description: A JSON file with `token`, and optionally `username`.
                            force_pull:
                              type: boolean
                              description: Emits the files even if the commit is unchanged.
                            max_file_size:
                              type: integer
                              minimum: 1
                              description: The most bytes in an emitted file.
                            max_total_size:
                              type: integer
                              minimum: 1
                              description: The most bytes in all emitted files.
                            max_repository_size:
                              type: integer
                              minimum: 1
                              description: The most bytes in the whole commit, packed or unpacked.
                            timeout:
                              type: string
                              description: The longest that a download may take.
                          required:
                          - name
                          - repository_url
                          description: Emits each file of a Git branch when its commit has changed.
                        oci_sync:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            artifact:
                              type: string
                              description: '`host/repository:tag` or `host/repository@digest`.'
                            credentials_path:
                              type: string
                              description: A JSON file with `username` and `password`, or a Docker config.
                            force_pull:
                              type: boolean
                              description: Emits the files even if the digest is unchanged.
                            max_file_size:
                              type: integer
                              minimum: 1
                              description: The most bytes in an unpacked file.
                            max_total_size:
                              type: integer
                              minimum: 1
                              description: The most bytes in all unpacked files.
                            timeout:
                              type: string
                              description: The longest that a layer's download may take.
                          required:
                          - name
                          - artifact
                          description: Emits each file of an OCI artifact or image when its digest has changed.
                        mongodb_collection:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            operation:
                              type: string
                              enum:
                              - read
                              - write
                              - upsert
                              description: What to do for each event.
                            db_name:
                              type: string
                              description: The database.
                            collection_name:
                              type: string
                              description: The collection.
                            credentials_path:
                              type: string
                              description: A JSON file with the hosts and the login; unset, localhost:27017 with no login.
                            filter:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The query of a read or upsert, rendered for each event.
                            allow_operators:
                              type: boolean
                              description: Let event data hold query and update operators; only for trusted events.
                            any_order:
                              type: boolean
                              description: Says that the order of these upserts does not matter, so lint does not warn.
                            json_form:
                              type: string
                              enum:
                              - extended
                              - plain
                              description: '`extended` keeps BSON types, as in `$oid`; `plain` gives ids and dates as text
                                and decimals as numbers.'
                          required:
                          - name
                          - operation
                          - db_name
                          - collection_name
                          description: Reads, inserts or upserts documents in a MongoDB collection.
                        mongodb_change_stream:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            ack_timeout:
                              type: string
                              description: A message that the flow has not finished by then is delivered again.
                            max_deliver:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              pattern: ^(unlimited|none)$
                              description: Skip a message after it has failed this often on its own; this loses it. Unset,
                                never.
                            backoff:
                              type: array
                              items:
                                type: string
                              maxItems: 100
                              description: Waits between deliveries, the last repeating; by default they grow as `retry` says.
                            db_name:
                              type: string
                              description: The database to watch.
                            collection:
                              type: string
                              description: Watch only this collection.
                            credentials_path:
                              type: string
                              description: A JSON file with the hosts and the login; unset, localhost:27017 with no login.
                            initial_copy:
                              type: boolean
                              description: With no cursor, first emit the existing documents, as arrays.
                            copy_batch_size:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most documents in one array of the initial copy.
                            reset_generation:
                              type: integer
                              minimum: 0
                              maximum: 9007199254740992
                              description: Raise this number to discard the cursor, once, and start from now.
                            json_form:
                              type: string
                              enum:
                              - extended
                              - plain
                              description: '`extended` keeps BSON types, as in `$oid`; `plain` gives ids and dates as text
                                and decimals as numbers.'
                          required:
                          - name
                          - db_name
                          description: Emits the changes of a MongoDB database or collection, and resumes after the last acknowledged
                            one.
                        postgres_cdc:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            ack_timeout:
                              type: string
                              description: A message that the flow has not finished by then is delivered again.
                            max_deliver:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              pattern: ^(unlimited|none)$
                              description: Skip a message after it has failed this often on its own; this loses it. Unset,
                                never.
                            backoff:
                              type: array
                              items:
                                type: string
                              maxItems: 100
                              description: Waits between deliveries, the last repeating; by default they grow as `retry` says.
                            credentials_path:
                              type: string
                              description: A JSON file with the login or a `url`, or a folder with a file for each key.
                            ca_certificate_path:
                              type: string
                              description: The authority that signed the server's certificate, as PEM.
                            connection_timeout:
                              type: string
                              description: How long a login may take.
                            publication:
                              type: string
                              minLength: 1
                              maxLength: 63
                              description: The publication that names the tables.
                            slot:
                              type: string
                              pattern: ^[a-z0-9_]{1,63}$
                              description: The replication slot, which the first start creates.
                            initial_copy:
                              type: boolean
                              description: Emit each table's existing rows, as arrays, before its changes.
                            copy_batch_size:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most rows in one array of the copy.
                            status_interval:
                              type: string
                              description: How often to measure the lag, look for new tables and move an idle slot on.
                            reset_generation:
                              type: integer
                              minimum: 0
                              maximum: 9007199254740992
                              description: Raise this number to discard the position and the slot, once, and start from now.
                          required:
                          - name
                          - credentials_path
                          - publication
                          - slot
                          description: Emits the changes of a PostgreSQL publication, and resumes after the last acknowledged
                            one.
                        mssql_query:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with the host, database and login.
                            query:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The T-SQL to run for each event, inline or as a resource.
                            parameters:
                              type: array
                              items:
                                type: string
                              maxItems: 2098
                              description: Values for @p1, @p2 and so on, bound as text.
                            batch_size:
                              type: integer
                              minimum: 1
                              description: The most rows in one event.
                            max_connections:
                              type: integer
                              minimum: 1
                              maximum: 1000
                              description: The most connections that this task opens.
                            connection_timeout:
                              type: string
                              description: How long a login may take.
                            query_timeout:
                              type: string
                              description: How long to wait for each batch of rows.
                            transaction:
                              type: boolean
                              description: Run the query in a transaction, so that an error undoes all of it.
                          required:
                          - name
                          - credentials_path
                          - query
                          description: Runs T-SQL on Microsoft SQL Server and emits the rows as Arrow batches.
                        postgres_query:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with the login or a `url`, or a folder with a file for each key.
                            ca_certificate_path:
                              type: string
                              description: The authority that signed the server's certificate, as PEM.
                            connection_timeout:
                              type: string
                              description: How long a login may take.
                            max_connections:
                              type: integer
                              minimum: 1
                              maximum: 1000
                              description: The most connections that this task opens.
                            query_timeout:
                              type: string
                              description: How long a write or a batch of rows may take.
                            query:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The statement to run for each event, inline or as a resource.
                            parameters:
                              type: array
                              items:
                                type: string
                              maxItems: 65535
                              description: Values for $1, $2 and so on.
                            batch_size:
                              type: integer
                              minimum: 1
                              maximum: 2147483647
                              description: The most rows in one event.
                          required:
                          - name
                          - credentials_path
                          - query
                          description: Runs a statement on PostgreSQL and emits the rows as Arrow batches.
                        postgres_write:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with the login or a `url`, or a folder with a file for each key.
                            ca_certificate_path:
                              type: string
                              description: The authority that signed the server's certificate, as PEM.
                            connection_timeout:
                              type: string
                              description: How long a login may take.
                            max_connections:
                              type: integer
                              minimum: 1
                              maximum: 1000
                              description: The most connections that this task opens.
                            query_timeout:
                              type: string
                              description: How long a write or a batch of rows may take.
                            table:
                              type: string
                              minLength: 1
                              description: '`name` or `schema.name`, in its exact case and without quotes.'
                            change_type:
                              type: string
                              enum:
                              - upsert
                              - delete
                              - mirror
                              description: What to do by primary key; unset, it appends.
                            any_order:
                              type: boolean
                              description: Says that the order of these changes does not matter, so lint does not warn.
                          required:
                          - name
                          - credentials_path
                          - table
                          description: Appends, upserts, deletes or mirrors rows in a PostgreSQL table.
                        object_store:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            operation:
                              type: string
                              enum:
                              - read
                              - write
                              - list
                              - move
                              description: What to do for each event.
                            path:
                              type: string
                              description: 'A URL: a file or glob to read, a folder to write to, or either to list.'
                            credentials_path:
                              type: string
                              description: A JSON file with the store's login; unset, the cloud's default one.
                            client_options:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              description: Store settings such as `aws_endpoint`; they win over the file.
                            within:
                              type: string
                              description: A folder's URL that every path must lie in.
                            if_missing:
                              type: string
                              enum:
                              - fail
                              - skip
                              description: What reading a file that is not there does.
                            delete_after_read:
                              type: boolean
                              description: Delete each file once its message has succeeded.
                            file_name:
                              type: string
                              description: Names the written file, and replaces any file of that name.
                            add_extension:
                              type: boolean
                              description: End `file_name` with the format's extension, if it does not have it.
                            hive_partition_options:
                              type: object
                              properties:
                                enabled:
                                  type: boolean
                                  description: Whether to partition.
                                partition_keys:
                                  type: array
                                  items:
                                    type: string
                                  maxItems: 16
                                  description: '`EventDate`, `EventHour` or the names of columns.'
                              required:
                              - partition_keys
                              description: Writes into `name=value` folders.
                            recursive:
                              type: boolean
                              description: List the files of subfolders too.
                            source:
                              type: string
                              description: The folder or glob whose files are moved.
                            source_files:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The URLs to move, instead of `source`.
                            destination:
                              type: string
                              description: The folder to move to.
                            overwrite:
                              type: boolean
                              description: Let a move replace a different file of the same name.
                            format:
                              type: string
                              enum:
                              - auto
                              - parquet
                              - csv
                              - avro
                              - json
                              - jsonl
                              - bytes
                              - xlsx
                              description: The file format. `auto` follows the extension on read, and the data on write.
                            compression:
                              type: string
                              enum:
                              - none
                              - snappy
                              - gzip
                              - zstd
                              - lz4
                              - brotli
                              - zip
                              - bzip2
                              - xz
                              description: How a written file is compressed. On read, `gzip`, `zstd`, `zip` or `none` overrides
                                the extension.
                            max_unpacked_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most that a file may unpack to. Unset, 64GiB; 4GiB for a workbook; 128MiB for
                                a file read whole.
                            members:
                              type: string
                              description: Which files of a zip archive are read, such as `*.csv`. Unset, all of them.
                            sheet:
                              x-kubernetes-int-or-string: true
                              description: The sheet to read, by name or counted from 1. Unset, the only one in use.
                            batch_size:
                              type: integer
                              minimum: 1
                              maximum: 10000000
                              description: Rows in each event read from CSV, a sheet, Parquet or JSON Lines.
                            has_header:
                              type: boolean
                              description: Whether a CSV file or a sheet starts with the names of its columns.
                            delimiter:
                              type: string
                              description: What separates CSV fields. Unset, it is found in the file on read, and is a comma
                                on write.
                            quote:
                              type: string
                              enum:
                              - '"'
                              - ''''
                              - none
                              description: What quotes the cells of a CSV file that is read.
                            escape:
                              type: string
                              enum:
                              - backslash
                              description: Set for a CSV file that has a backslash before inner quotes.
                            ragged_rows:
                              type: boolean
                              description: Read a short CSV row with nulls at its end, and ignore spare delimiters there.
                            null_values:
                              type: array
                              items:
                                type: string
                              description: Cells of a CSV file or a sheet that are read as null, such as `N/A`.
                            encoding:
                              type: string
                              description: The encoding of a text file that is read and has no byte-order mark, such as windows-1252.
                            skip_rows:
                              type: integer
                              minimum: 0
                              maximum: 1000000
                              description: Lines to skip at the top of a CSV file or a sheet.
                            decimal_mark:
                              type: string
                              enum:
                              - .
                              - ','
                              description: The decimal mark of the numbers in a CSV file that is read.
                            infer_types_from:
                              type: string
                              enum:
                              - start
                              - whole_file
                              description: What a CSV file's column types are taken from. `start` is 8 MiB; `whole_file` reads
                                the file twice.
                            schema:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The types of the columns, as an Arrow or Avro schema in JSON.
                            hive_partitioning:
                              type: boolean
                              description: Read the `name=value` folders of each file's path as columns.
                            bad_rows:
                              x-kubernetes-preserve-unknown-fields: true
                              description: 'A bad row fails its file, or with `{write_to: URL}` is saved there while the good
                                rows go on.'
                          required:
                          - name
                          - operation
                          description: Reads, writes, lists or moves files on disk, S3, Google Cloud Storage or Azure Blob
                            Storage.
                        object_store_inbox:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            ack_timeout:
                              type: string
                              description: A message that the flow has not finished by then is delivered again.
                            max_deliver:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              pattern: ^(unlimited|none)$
                              description: Skip a message after it has failed this often on its own; this loses it. Unset,
                                never.
                            backoff:
                              type: array
                              items:
                                type: string
                              maxItems: 100
                              description: Waits between deliveries, the last repeating; by default they grow as `retry` says.
                            path:
                              type: string
                              description: 'The files to read: a glob such as `s3://bucket/in/*.csv`, or a folder.'
                            interval:
                              type: string
                              description: The wait between two looks at `path`.
                            min_age:
                              type: string
                              description: How long a file must have been seen unchanged. Unset, 5s in a local folder and
                                no time in a bucket.
                            on_success:
                              x-kubernetes-preserve-unknown-fields: true
                              description: 'What becomes of a finished file: `keep` and remember it, `delete`, or `{move_to:
                                URL}`.'
                            quarantine:
                              type: string
                              description: A folder's URL for the files that cannot be parsed. Unset, they stay.
                            credentials_path:
                              type: string
                              description: A JSON file with the store's login; unset, the cloud's default one.
                            client_options:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              description: Store settings such as `aws_endpoint`; they win over the file.
                            format:
                              type: string
                              enum:
                              - auto
                              - parquet
                              - csv
                              - avro
                              - json
                              - jsonl
                              - bytes
                              - xlsx
                              description: The file format. `auto` follows the extension on read, and the data on write.
                            compression:
                              type: string
                              enum:
                              - none
                              - snappy
                              - gzip
                              - zstd
                              - lz4
                              - brotli
                              - zip
                              - bzip2
                              - xz
                              description: How a written file is compressed. On read, `gzip`, `zstd`, `zip` or `none` overrides
                                the extension.
                            max_unpacked_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most that a file may unpack to. Unset, 64GiB; 4GiB for a workbook; 128MiB for
                                a file read whole.
                            members:
                              type: string
                              description: Which files of a zip archive are read, such as `*.csv`. Unset, all of them.
                            sheet:
                              x-kubernetes-int-or-string: true
                              description: The sheet to read, by name or counted from 1. Unset, the only one in use.
                            batch_size:
                              type: integer
                              minimum: 1
                              maximum: 10000000
                              description: Rows in each event read from CSV, a sheet, Parquet or JSON Lines.
                            has_header:
                              type: boolean
                              description: Whether a CSV file or a sheet starts with the names of its columns.
                            delimiter:
                              type: string
                              description: What separates CSV fields. Unset, it is found in the file on read, and is a comma
                                on write.
                            quote:
                              type: string
                              enum:
                              - '"'
                              - ''''
                              - none
                              description: What quotes the cells of a CSV file that is read.
                            escape:
                              type: string
                              enum:
                              - backslash
                              description: Set for a CSV file that has a backslash before inner quotes.
                            ragged_rows:
                              type: boolean
                              description: Read a short CSV row with nulls at its end, and ignore spare delimiters there.
                            null_values:
                              type: array
                              items:
                                type: string
                              description: Cells of a CSV file or a sheet that are read as null, such as `N/A`.
                            encoding:
                              type: string
                              description: The encoding of a text file that is read and has no byte-order mark, such as windows-1252.
                            skip_rows:
                              type: integer
                              minimum: 0
                              maximum: 1000000
                              description: Lines to skip at the top of a CSV file or a sheet.
                            decimal_mark:
                              type: string
                              enum:
                              - .
                              - ','
                              description: The decimal mark of the numbers in a CSV file that is read.
                            infer_types_from:
                              type: string
                              enum:
                              - start
                              - whole_file
                              description: What a CSV file's column types are taken from. `start` is 8 MiB; `whole_file` reads
                                the file twice.
                            schema:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The types of the columns, as an Arrow or Avro schema in JSON.
                            hive_partitioning:
                              type: boolean
                              description: Read the `name=value` folders of each file's path as columns.
                            bad_rows:
                              x-kubernetes-preserve-unknown-fields: true
                              description: 'A bad row fails its file, or with `{write_to: URL}` is saved there while the good
                                rows go on.'
                          required:
                          - name
                          - path
                          description: Reads each new file of a folder as a message of its own, on disk, S3, Google Cloud
                            Storage or Azure Blob Storage.
                        gcp_bigquery_query:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A Google credentials file; unset, the default credentials.
                            endpoint:
                              type: string
                              description: Replaces Google's REST address.
                            grpc_endpoint:
                              type: string
                              description: Replaces Google's Storage API address; unset, `endpoint`.
                            project_id:
                              type: string
                              description: The project of the data.
                            job_project_id:
                              type: string
                              description: The billed project; unset, `project_id`.
                            query:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The statement, rendered for each event.
                            parameters:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              description: The values of `@name` parameters.
                            location:
                              type: string
                              description: Where the job runs, such as EU.
                            max_results:
                              type: integer
                              minimum: 0
                              maximum: 2147483647
                              description: The most rows in one page. All rows are read.
                            timeout:
                              type: string
                              description: How long the query may run before it is cancelled.
                            use_query_cache:
                              type: boolean
                              description: Accept cached results.
                            use_legacy_sql:
                              type: boolean
                              description: The statement is legacy SQL.
                            create_session:
                              type: boolean
                              description: Start a session, whose id is `meta.session_id`.
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                              description: Labels of the job.
                            default_dataset:
                              x-kubernetes-preserve-unknown-fields: true
                              description: '`dataset` or `project.dataset`, for bare table names.'
                            use_storage_read:
                              type: boolean
                              description: Fetch the rows through the Storage Read API.
                            rerun_on_redelivery:
                              type: boolean
                              description: Run the job again for a redelivered message, even if it succeeded before.
                          required:
                          - name
                          - project_id
                          - query
                          description: Runs a BigQuery SQL statement and emits its rows, as one Arrow batch for each page.
                        gcp_bigquery_job:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A Google credentials file; unset, the default credentials.
                            endpoint:
                              type: string
                              description: Replaces Google's REST address.
                            grpc_endpoint:
                              type: string
                              description: Replaces Google's Storage API address; unset, `endpoint`.
                            project_id:
                              type: string
                              description: The project of the data.
                            job_project_id:
                              type: string
                              description: The billed project; unset, `project_id`.
                            operation:
                              type: string
                              enum:
                              - create
                              - get
                              - cancel
                              - delete
                              description: What to do for each event.
                            location:
                              type: string
                              description: Where the job runs, such as EU.
                            job_type:
                              type: string
                              description: The kind of job; `create` makes only `load`.
                            source_uris:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The gs:// files to load, as a list.
                            destination_table:
                              type: object
                              properties:
                                project_id:
                                  type: string
                                  description: Its project.
                                dataset_id:
                                  type: string
                                  description: Its dataset.
                                table_id:
                                  type: string
                                  description: Its name.
                              required:
                              - project_id
                              - dataset_id
                              - table_id
                              description: The table to load into.
                            source_format:
                              type: string
                              enum:
                              - parquet
                              - csv
                              - newline_delimited_json
                              - avro
                              description: The format of the files.
                            write_disposition:
                              type: string
                              enum:
                              - write_append
                              - write_truncate
                              - write_empty
                              description: What to do if the table has rows.
                            create_disposition:
                              type: string
                              enum:
                              - create_if_needed
                              - create_never
                              description: What to do if there is no table.
                            autodetect:
                              type: boolean
                              description: Infer the schema of CSV or JSON.
                            schema:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                    description: Its name.
                                  type:
                                    type: string
                                    enum:
                                    - string
                                    - bytes
                                    - integer
                                    - int64
                                    - float
                                    - float64
                                    - numeric
                                    - bignumeric
                                    - boolean
                                    - bool
                                    - timestamp
                                    - date
                                    - time
                                    - datetime
                                    - geography
                                    - json
                                    - record
                                    description: Its type.
                                  mode:
                                    type: string
                                    enum:
                                    - nullable
                                    - required
                                    - repeated
                                    description: Whether it may be null, or is an array.
                                  description:
                                    type: string
                                    description: What it holds.
                                  fields:
                                    type: array
                                    items:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    description: The columns of a record, in the same form.
                                required:
                                - name
                                - type
                                description: A column of a table.
                              description: The table's columns.
                            skip_leading_rows:
                              type: integer
                              minimum: 0
                              description: Header rows of each CSV file.
                            max_bad_records:
                              type: integer
                              minimum: 0
                              description: How many bad rows may be left out.
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                              description: Labels of the job.
                            job_id:
                              type: string
                              description: The job to get, cancel or delete.
                            poll_interval:
                              type: string
                              description: The wait between two looks at the job.
                            max_poll_duration:
                              type: string
                              description: How long `get` waits.
                            rerun_on_redelivery:
                              type: boolean
                              description: Run the job again for a redelivered message, even if it succeeded before.
                          required:
                          - name
                          - project_id
                          - operation
                          description: Starts a BigQuery load job, or waits for, cancels or deletes a job.
                        gcp_bigquery_storage_read:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A Google credentials file; unset, the default credentials.
                            endpoint:
                              type: string
                              description: Replaces Google's REST address.
                            grpc_endpoint:
                              type: string
                              description: Replaces Google's Storage API address; unset, `endpoint`.
                            project_id:
                              type: string
                              description: The project of the data.
                            job_project_id:
                              type: string
                              description: The billed project; unset, `project_id`.
                            dataset_id:
                              type: string
                              description: The dataset.
                            table_id:
                              type: string
                              description: The table.
                            selected_fields:
                              type: array
                              items:
                                type: string
                              description: The columns to read; unset, all.
                            row_restriction:
                              type: string
                              description: An SQL condition on the rows.
                            sample_percentage:
                              type: number
                              maximum: 100
                              minimum: 0
                              exclusiveMinimum: true
                              description: Read about this share of the table.
                            snapshot_time:
                              type: string
                              description: Read the table as it was at this RFC 3339 time.
                            compression_codec:
                              type: string
                              enum:
                              - unspecified
                              - lz4
                              - zstd
                              description: Compresses Arrow on the wire.
                            max_stream_count:
                              type: integer
                              minimum: 0
                              maximum: 1000
                              description: The most streams to split the table into.
                            preferred_min_stream_count:
                              type: integer
                              minimum: 0
                              maximum: 1000
                              description: The fewest streams to ask for.
                            data_format:
                              type: string
                              enum:
                              - arrow
                              - avro
                              description: The format of the events.
                          required:
                          - name
                          - project_id
                          - dataset_id
                          - table_id
                          description: Reads a BigQuery table through the Storage Read API, as one event for each batch of
                            rows.
                        gcp_bigquery_storage_write:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A Google credentials file; unset, the default credentials.
                            endpoint:
                              type: string
                              description: Replaces Google's REST address.
                            grpc_endpoint:
                              type: string
                              description: Replaces Google's Storage API address; unset, `endpoint`.
                            project_id:
                              type: string
                              description: The project.
                            dataset_id:
                              type: string
                              description: The dataset.
                            table_id:
                              type: string
                              description: The table.
                            change_type:
                              type: string
                              enum:
                              - upsert
                              - delete
                              description: Change rows by the table's primary key.
                            any_order:
                              type: boolean
                              description: Says that the order of changes does not matter, so lint does not warn.
                            ignore_unknown_fields:
                              type: boolean
                              description: Leave out keys that have no column, instead of failing.
                            use_column_defaults:
                              type: boolean
                              description: Give a null or missing value its column's default.
                            trace_id:
                              type: string
                              description: Names this writer to Google's support.
                            stream_name:
                              type: string
                              description: The id or full name of an existing write stream.
                          required:
                          - name
                          - project_id
                          - dataset_id
                          - table_id
                          description: Appends rows to a BigQuery table through the Storage Write API.
                        html_scrape:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            row_selector:
                              type: string
                              minLength: 1
                              description: Each match is one row, in document order.
                            fields:
                              type: object
                              additionalProperties:
                                type: string
                              description: Each column's selector.
                            html_field:
                              type: string
                              description: The key that holds the page; unset, the data itself.
                            encoding:
                              type: string
                              description: The charset of a page that comes as bytes, such as windows-1252.
                            emit:
                              type: string
                              enum:
                              - rows
                              - wrapped
                              description: 'An array of rows, or `{rows: [...]}`.'
                          required:
                          - name
                          - row_selector
                          - fields
                          description: Extracts rows from an HTML page with CSS selectors.
                        ai_completion:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            provider:
                              type: string
                              description: Whose API to call, such as openai, anthropic, google, ollama or custom.
                            model:
                              type: string
                              description: The provider's name for the model.
                            prompt:
                              x-kubernetes-preserve-unknown-fields: true
                              description: What to ask, rendered for each event.
                            system_prompt:
                              x-kubernetes-preserve-unknown-fields: true
                              description: Instructions, rendered for each event.
                            messages:
                              type: string
                              description: A placeholder that gives a conversation, instead of `prompt`.
                            images:
                              type: array
                              items:
                                type: string
                              description: Images for the prompt, as `data:` or https URLs.
                            credentials_path:
                              type: string
                              description: A JSON file with `api_key`.
                            endpoint:
                              type: string
                              description: The API's base URL; required for custom and ollama.
                            headers:
                              type: object
                              additionalProperties:
                                type: string
                              description: Headers to send.
                            temperature:
                              type: number
                              minimum: 0
                              description: How freely the model chooses words.
                            max_tokens:
                              type: integer
                              minimum: 1
                              description: The longest answer.
                            static_context:
                              type: array
                              items:
                                x-kubernetes-preserve-unknown-fields: true
                              description: Documents sent with each call, not rendered.
                            max_turns:
                              type: integer
                              minimum: 1
                              maximum: 1000
                              description: The most calls of the model for one event.
                            stream:
                              type: boolean
                              description: Emit the answer in pieces as it comes, and then whole.
                            tool_passthrough:
                              type: boolean
                              description: Use the event's `messages` and `tools`, and return tool calls unrun.
                            mcp_servers:
                              type: array
                              items:
                                type: object
                                properties:
                                  url:
                                    type: string
                                    pattern: ^https?://\S+$
                                    description: Its Streamable HTTP address.
                                  credentials_path:
                                    type: string
                                    minLength: 1
                                    description: An HTTP credentials file to log in with.
                                  headers:
                                    type: object
                                    additionalProperties:
                                      type: string
                                    description: Headers to send.
                                  on_behalf_of_user:
                                    type: boolean
                                    description: Send the verified caller's own token.
                                  allowed_tools:
                                    type: array
                                    items:
                                      type: string
                                    description: The only tools to offer.
                                  prefix:
                                    type: string
                                    pattern: ^[A-Za-z0-9_-]*$
                                    description: Put before the names that the model sees.
                                required:
                                - url
                                description: An MCP server whose tools the model may call.
                              description: Servers whose tools the model may call.
                            thinking:
                              type: object
                              properties:
                                effort:
                                  type: string
                                  enum:
                                  - low
                                  - medium
                                  - high
                                  description: How hard to think.
                                include_trace:
                                  type: boolean
                                  description: Stream the reasoning too.
                              required:
                              - effort
                              description: Let the model reason first.
                            output_schema:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              description: A JSON Schema for the answer's text.
                            timeout:
                              type: string
                              description: The longest that one call of a model or tool may take.
                          required:
                          - name
                          - provider
                          - model
                          description: Asks a language model, and runs the MCP tools that it calls.
                        llm_proxy:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            protocol:
                              type: string
                              enum:
                              - openai
                              - anthropic
                              - both
                              description: The API that it answers.
                            models:
                              type: array
                              items:
                                type: string
                              description: The models that /models lists. If there are any, a request must name a model.
                            headers:
                              type: object
                              additionalProperties:
                                type: string
                              description: Headers without which it is hidden.
                            credentials_path:
                              type: string
                              minLength: 1
                              description: A file with callers' keys, instead of the gateway's.
                            auth:
                              type: object
                              properties:
                                required:
                                  type: boolean
                                  description: Refuse callers with no token that the listener's `auth` accepts.
                              description: Whether callers must be signed-in users.
                            ack_timeout:
                              type: string
                              description: How long a caller waits in all.
                          required:
                          - name
                          description: Answers OpenAI or Anthropic clients with a flow.
                        mcp_tool:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            description:
                              type: string
                              description: Tells a model what it is for.
                            headers:
                              type: object
                              additionalProperties:
                                type: string
                              description: Headers without which it is hidden.
                            input_schema:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              description: A JSON Schema that the arguments must match.
                            credentials_path:
                              type: string
                              minLength: 1
                              description: A file with the keys to call it, instead of the server's.
                            auth:
                              type: object
                              properties:
                                required:
                                  type: boolean
                                  description: Refuse callers with no token that the listener's `auth` accepts.
                              description: Whether callers must be signed-in users.
                            ack_timeout:
                              type: string
                              description: How long a caller waits in all.
                          required:
                          - name
                          - description
                          description: Offers the flow as a tool on the worker's MCP server.
                        mcp_resource:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            description:
                              type: string
                              description: Tells a model what it is for.
                            headers:
                              type: object
                              additionalProperties:
                                type: string
                              description: Headers without which it is hidden.
                            content:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The text, in which `{{`{{`}}x}}` is the `{x}` of `uri_template`.
                            mime_type:
                              type: string
                              description: The text's media type.
                            uri:
                              type: string
                              pattern: ^[A-Za-z][A-Za-z0-9+.-]*:\S+$
                              description: Its address; unset, `flowgen://<flow>/<name>`.
                            uri_template:
                              type: string
                              pattern: ^[A-Za-z][A-Za-z0-9+.-]*:\S+$
                              description: An RFC 6570 address with placeholders, instead of `uri`.
                            parameters:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                    description: Its name.
                                  completion:
                                    type: object
                                    properties:
                                      values:
                                        type: array
                                        items:
                                          type: string
                                        description: The suggestions, in order.
                                      resource:
                                        type: string
                                        minLength: 1
                                        description: The key of a resource, such as scripts/transform.rhai.
                                    description: 'Suggestions: `values`, or a `resource` with one on each line.'
                                required:
                                - name
                                description: A value that the client supplies.
                              description: Suggestions for the placeholders.
                          required:
                          - name
                          - description
                          - content
                          description: Publishes a text on the worker's MCP server.
                        mcp_prompt:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            description:
                              type: string
                              description: Tells a model what it is for.
                            headers:
                              type: object
                              additionalProperties:
                                type: string
                              description: Headers without which it is hidden.
                            arguments:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                    description: Its name.
                                  completion:
                                    type: object
                                    properties:
                                      values:
                                        type: array
                                        items:
                                          type: string
                                        description: The suggestions, in order.
                                      resource:
                                        type: string
                                        minLength: 1
                                        description: The key of a resource, such as scripts/transform.rhai.
                                    description: 'Suggestions: `values`, or a `resource` with one on each line.'
                                  description:
                                    type: string
                                    description: What it means.
                                  required:
                                    type: boolean
                                    description: Whether it must be given.
                                  default:
                                    type: string
                                    description: Its value when it is not given.
                                required:
                                - name
                                - description
                                description: A value that the client supplies.
                              description: What the client fills in.
                            template:
                              x-kubernetes-preserve-unknown-fields: true
                              description: One user message, with `{{`{{`}}arguments.NAME}}`.
                            messages:
                              type: array
                              items:
                                type: object
                                properties:
                                  role:
                                    type: string
                                    enum:
                                    - user
                                    - assistant
                                    description: Who says it.
                                  content:
                                    x-kubernetes-preserve-unknown-fields: true
                                    description: The text, with `{{`{{`}}arguments.NAME}}`.
                                required:
                                - role
                                - content
                                description: One message of a prompt.
                              description: Several messages, instead of `template`.
                          required:
                          - name
                          - description
                          description: Publishes a prompt template on the worker's MCP server.
                        salesforce_pubsubapi_subscriber:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: The most unacknowledged messages; at 1 nothing overtakes a message.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            ack_timeout:
                              type: string
                              description: A message that the flow has not finished by then is delivered again.
                            max_deliver:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              pattern: ^(unlimited|none)$
                              description: Skip a message after it has failed this often on its own; this loses it. Unset,
                                never.
                            backoff:
                              type: array
                              items:
                                type: string
                              maxItems: 100
                              description: Waits between deliveries, the last repeating; by default they grow as `retry` says.
                            credentials_path:
                              type: string
                              description: A JSON file with `client_id`, `instance_url`, and `client_secret` or a private
                                key.
                            topic:
                              type: object
                              properties:
                                name:
                                  type: string
                                  pattern: ^/(event|data)/\w+$
                                  description: Such as /event/Order__e or /data/AccountChangeEvent.
                                num_requested:
                                  type: integer
                                  minimum: 1
                                  description: Events to ask for at a time; Salesforce allows 100.
                                durable_consumer_options:
                                  type: object
                                  properties:
                                    enabled:
                                      type: boolean
                                      description: Keep the position across restarts.
                                    managed_subscription:
                                      type: boolean
                                      description: Salesforce keeps it, instead of the flow's store.
                                    name:
                                      type: string
                                      description: The managed subscription's developer name.
                                    replay_preset:
                                      type: string
                                      enum:
                                      - latest
                                      - earliest
                                      description: Where to start when there is no position yet.
                                  description: Where the position is kept; by default in the flow's store.
                              required:
                              - name
                              description: What to subscribe to.
                            endpoint:
                              type: string
                              description: The address of the Pub/Sub API.
                            decode_bitmaps:
                              type: boolean
                              description: Give a change event's changed fields by name.
                            split_name:
                              type: boolean
                              description: Keep `Name` for text, and put a person account's name in `NameParts`.
                            on_expired_replay_id:
                              type: string
                              enum:
                              - earliest
                              - latest
                              - stop
                              description: Where to go on when Salesforce no longer has the position.
                          required:
                          - name
                          - credentials_path
                          - topic
                          description: Emits Salesforce platform events or change events, and resumes after the last acknowledged
                            one.
                        salesforce_pubsubapi_publisher:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with `client_id`, `instance_url`, and `client_secret` or a private
                                key.
                            topic:
                              type: string
                              pattern: ^/(event|data)/\w+$
                              description: Such as /event/Order__e.
                            payload:
                              x-kubernetes-preserve-unknown-fields: true
                              description: 'The event''s fields, or `{from_event: true}`.'
                            endpoint:
                              type: string
                              description: The address of the Pub/Sub API.
                          required:
                          - name
                          - credentials_path
                          - topic
                          - payload
                          description: Publishes Salesforce platform events.
                        salesforce_restapi_sobject:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with `client_id`, `instance_url`, and `client_secret` or a private
                                key.
                            allow_duplicate_save:
                              type: boolean
                              description: Save even if a duplicate rule warns.
                            any_order:
                              type: boolean
                              description: Says that the order of writes does not matter, so lint does not warn.
                            operation:
                              type: string
                              enum:
                              - create
                              - get
                              - get_by_external_id
                              - update
                              - upsert
                              - delete
                              - get_deleted
                              description: What to do for each event.
                            sobject_type:
                              type: string
                              description: Such as Account.
                            record_id:
                              type: string
                              description: The record's id.
                            external_id_field:
                              type: string
                              description: The field that identifies the record.
                            external_id_value:
                              type: string
                              description: Its value.
                            fields:
                              type: string
                              description: The fields to get, separated by commas.
                            payload:
                              x-kubernetes-preserve-unknown-fields: true
                              description: 'The fields to write, or `{from_event: true}`.'
                            start:
                              type: string
                              description: For get_deleted, an RFC 3339 time.
                            end:
                              type: string
                              description: For get_deleted, an RFC 3339 time.
                          required:
                          - name
                          - credentials_path
                          - operation
                          - sobject_type
                          description: Creates, reads, updates, upserts or deletes one Salesforce record.
                        salesforce_restapi_composite:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with `client_id`, `instance_url`, and `client_secret` or a private
                                key.
                            allow_duplicate_save:
                              type: boolean
                              description: Save even if a duplicate rule warns.
                            any_order:
                              type: boolean
                              description: Says that the order of writes does not matter, so lint does not warn.
                            operation:
                              type: string
                              enum:
                              - create
                              - get
                              - update
                              - upsert
                              - delete
                              - tree
                              description: What to do for each event.
                            sobject_type:
                              type: string
                              description: The type of records that have no `attributes.type`.
                            payload:
                              x-kubernetes-preserve-unknown-fields: true
                              description: 'A list of records, or `{from_event: true}`.'
                            ids:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The records to get or delete.
                            fields:
                              type: array
                              items:
                                type: string
                              description: The fields to get.
                            external_id_field:
                              type: string
                              description: The field that identifies a record in an upsert.
                            all_or_none:
                              type: boolean
                              description: Write no record if one fails; at most 200 records.
                            allow_partial:
                              type: boolean
                              description: Pass failed records on in the result, instead of failing the event.
                          required:
                          - name
                          - credentials_path
                          - operation
                          description: Reads or writes many Salesforce records, in as few calls as the API's limits allow.
                        salesforce_restapi_query:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with `client_id`, `instance_url`, and `client_secret` or a private
                                key.
                            query:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The SOQL, rendered for each event.
                            parameters:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              description: The values of `:name` in the query.
                            query_operation:
                              type: string
                              enum:
                              - query
                              - queryAll
                              description: '`queryAll` includes deleted and archived records.'
                          required:
                          - name
                          - credentials_path
                          - query
                          description: Runs a SOQL query, and emits `{totalSize, done, records}` for each page.
                        salesforce_restapi_search:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with `client_id`, `instance_url`, and `client_secret` or a private
                                key.
                            query:
                              type: string
                              description: The SOSL, such as `FIND {"{{`{{`}}event.data.name}}"} RETURNING Account(Id)`.
                          required:
                          - name
                          - credentials_path
                          - query
                          description: Runs a SOSL search, and emits `{searchRecords}`.
                        salesforce_bulkapi_query_job:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with `client_id`, `instance_url`, and `client_secret` or a private
                                key.
                            query:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The SOQL, rendered for each event.
                            parameters:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              description: The values of `:name` in the query.
                            query_operation:
                              type: string
                              enum:
                              - query
                              - queryAll
                              description: '`queryAll` includes deleted and archived records.'
                            operation:
                              type: string
                              enum:
                              - create
                              - get
                              - get_results
                              - abort
                              - delete
                              description: What to do for each event.
                            job_id:
                              type: string
                              description: The job, for all operations but create.
                            wait:
                              type: boolean
                              description: Wait until the job is complete, and fail if it ends otherwise.
                            poll_interval:
                              type: string
                              description: The wait between two looks at the job.
                            max_poll_duration:
                              type: string
                              description: How long to wait for the job.
                            batch_size:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Rows in each page and event.
                            numbers:
                              type: string
                              enum:
                              - float
                              - decimal
                              description: The Arrow type of number, currency and percent fields.
                            content_type:
                              type: string
                              enum:
                              - csv
                              description: The format of the job's results.
                            column_delimiter:
                              type: string
                              enum:
                              - comma
                              - tab
                              - semicolon
                              - pipe
                              - caret
                              - backquote
                              description: The delimiter of the job's results.
                            line_ending:
                              type: string
                              enum:
                              - lf
                              - crlf
                              description: The line ending of the job's results.
                          required:
                          - name
                          - credentials_path
                          - operation
                          description: Exports Salesforce records with a Bulk API 2.0 query job.
                        salesforce_toolingapi:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with `client_id`, `instance_url`, and `client_secret` or a private
                                key.
                            operation:
                              type: string
                              enum:
                              - create_managed_event_subscription
                              description: What to do for each event.
                            full_name:
                              type: string
                              description: The subscription's developer name.
                            metadata:
                              type: object
                              properties:
                                label:
                                  type: string
                                  description: Its name for people.
                                topic_name:
                                  type: string
                                  description: Its topic.
                                default_replay:
                                  type: string
                                  enum:
                                  - latest
                                  - earliest
                                  description: Where it starts.
                                error_recovery_replay:
                                  type: string
                                  enum:
                                  - latest
                                  - earliest
                                  description: Where it goes on when its position has expired.
                                state:
                                  type: string
                                  enum:
                                  - run
                                  - stop
                                  description: Whether it delivers.
                              required:
                              - label
                              - topic_name
                              - default_replay
                              - error_recovery_replay
                              - state
                              description: Its settings.
                          required:
                          - name
                          - credentials_path
                          - operation
                          - full_name
                          - metadata
                          description: Creates a managed event subscription, or updates the one of that name.
                        salesforce_soapapi_merge:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time; 1 keeps their order.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            credentials_path:
                              type: string
                              description: A JSON file with `client_id`, `instance_url`, and `client_secret` or a private
                                key.
                            sobject_type:
                              type: string
                              description: Account, Contact, Lead or Case.
                            master_record_id:
                              type: string
                              description: The record that remains.
                            record_ids_to_merge:
                              x-kubernetes-preserve-unknown-fields: true
                              description: The one or two records that go.
                            master_field_overrides:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              description: Fields to set on the remaining record.
                            allow_duplicate_save:
                              type: boolean
                              description: Save even if a duplicate rule warns.
                          required:
                          - name
                          - credentials_path
                          - sobject_type
                          - master_record_id
                          - record_ids_to_merge
                          description: Merges one or two Salesforce records into another.
                        plugin:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[A-Za-z0-9_-]+$
                              maxLength: 63
                              description: Unique within the flow.
                            depends_on:
                              type: array
                              items:
                                type: string
                                pattern: ^[A-Za-z0-9_-]+$
                                maxLength: 63
                              maxItems: 32
                              description: Earlier tasks to receive from, instead of the previous one.
                            retry:
                              type: object
                              properties:
                                max_attempts:
                                  x-kubernetes-int-or-string: true
                                  minimum: 1
                                  pattern: ^(unlimited|none)$
                                  description: Attempts in all, the first included, or `unlimited`.
                                initial_backoff:
                                  type: string
                                  description: The first wait. Each later one doubles, ±50%.
                                max_backoff:
                                  type: string
                                  description: The longest wait, at most 5 minutes.
                              description: Replaces the app's retry settings for this task.
                            max_in_flight:
                              type: integer
                              minimum: 1
                              maximum: 1000000
                              description: Events handled at a time, or a source's unacknowledged messages.
                            max_bytes:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              description: The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.
                            ack_timeout:
                              type: string
                              description: A message that the flow has not finished by then is delivered again.
                            max_deliver:
                              x-kubernetes-int-or-string: true
                              minimum: 1
                              pattern: ^(unlimited|none)$
                              description: Skip a message after it has failed this often on its own; this loses it. Unset,
                                never.
                            backoff:
                              type: array
                              items:
                                type: string
                              maxItems: 100
                              description: Waits between deliveries, the last repeating; by default they grow as `retry` says.
                            when:
                              type: string
                              minLength: 1
                              description: Take only events for which this Rhai is true, or `otherwise`.
                            into:
                              type: string
                              minLength: 1
                              description: Pass on the input, with the result under this key.
                            rate_limit:
                              type: string
                              description: The most attempts in each worker, such as 10/s.
                            order_by:
                              type: string
                              minLength: 1
                              description: Events with equal values of this keep their order.
                            type:
                              type: string
                              minLength: 1
                              maxLength: 128
                              description: The plugin's name in the entry point group flowgen.tasks.
                            config:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              description: The plugin's own fields, which its model checks.
                          required:
                          - name
                          - type
                          description: Runs a source or a processor from an installed package.
                      x-kubernetes-validations:
                      - rule: '[has(self.generate), has(self.iterate), has(self.buffer), has(self.convert), has(self.log),
                          has(self.validate), has(self.script), has(self.python), has(self.sql), has(self.http_endpoint),
                          has(self.http_request), has(self.kafka_subscribe), has(self.kafka_produce), has(self.nats_jetstream_subscriber),
                          has(self.nats_jetstream_publisher), has(self.nats_kv_store), has(self.git_sync), has(self.oci_sync),
                          has(self.mongodb_collection), has(self.mongodb_change_stream), has(self.postgres_cdc), has(self.mssql_query),
                          has(self.postgres_query), has(self.postgres_write), has(self.object_store), has(self.object_store_inbox),
                          has(self.gcp_bigquery_query), has(self.gcp_bigquery_job), has(self.gcp_bigquery_storage_read), has(self.gcp_bigquery_storage_write),
                          has(self.html_scrape), has(self.ai_completion), has(self.llm_proxy), has(self.mcp_tool), has(self.mcp_resource),
                          has(self.mcp_prompt), has(self.salesforce_pubsubapi_subscriber), has(self.salesforce_pubsubapi_publisher),
                          has(self.salesforce_restapi_sobject), has(self.salesforce_restapi_composite), has(self.salesforce_restapi_query),
                          has(self.salesforce_restapi_search), has(self.salesforce_bulkapi_query_job), has(self.salesforce_toolingapi),
                          has(self.salesforce_soapapi_merge), has(self.plugin)].exists_one(given, given)'
                        message: a task is a map with one key, a known task type, and its fields are indented under that key
                    minItems: 1
                    maxItems: 128
                    description: 'The tasks, each a map with one key: its type.'
                    x-kubernetes-validations:
                    - rule: 'size([self.map(t, has(t.generate) ? t.generate.name : has(t.iterate) ? t.iterate.name : has(t.buffer)
                        ? t.buffer.name : has(t.convert) ? t.convert.name : has(t.log) ? t.log.name : has(t.validate) ? t.validate.name
                        : has(t.script) ? t.script.name : has(t.python) ? t.python.name : has(t.sql) ? t.sql.name : has(t.http_endpoint)
                        ? t.http_endpoint.name : has(t.http_request) ? t.http_request.name : has(t.kafka_subscribe) ? t.kafka_subscribe.name
                        : has(t.kafka_produce) ? t.kafka_produce.name : has(t.nats_jetstream_subscriber) ? t.nats_jetstream_subscriber.name
                        : has(t.nats_jetstream_publisher) ? t.nats_jetstream_publisher.name : has(t.nats_kv_store) ? t.nats_kv_store.name
                        : has(t.git_sync) ? t.git_sync.name : has(t.oci_sync) ? t.oci_sync.name : has(t.mongodb_collection)
                        ? t.mongodb_collection.name : has(t.mongodb_change_stream) ? t.mongodb_change_stream.name : has(t.postgres_cdc)
                        ? t.postgres_cdc.name : has(t.mssql_query) ? t.mssql_query.name : has(t.postgres_query) ? t.postgres_query.name
                        : has(t.postgres_write) ? t.postgres_write.name : has(t.object_store) ? t.object_store.name : has(t.object_store_inbox)
                        ? t.object_store_inbox.name : has(t.gcp_bigquery_query) ? t.gcp_bigquery_query.name : has(t.gcp_bigquery_job)
                        ? t.gcp_bigquery_job.name : has(t.gcp_bigquery_storage_read) ? t.gcp_bigquery_storage_read.name :
                        has(t.gcp_bigquery_storage_write) ? t.gcp_bigquery_storage_write.name : has(t.html_scrape) ? t.html_scrape.name
                        : has(t.ai_completion) ? t.ai_completion.name : has(t.llm_proxy) ? t.llm_proxy.name : has(t.mcp_tool)
                        ? t.mcp_tool.name : has(t.mcp_resource) ? t.mcp_resource.name : has(t.mcp_prompt) ? t.mcp_prompt.name
                        : has(t.salesforce_pubsubapi_subscriber) ? t.salesforce_pubsubapi_subscriber.name : has(t.salesforce_pubsubapi_publisher)
                        ? t.salesforce_pubsubapi_publisher.name : has(t.salesforce_restapi_sobject) ? t.salesforce_restapi_sobject.name
                        : has(t.salesforce_restapi_composite) ? t.salesforce_restapi_composite.name : has(t.salesforce_restapi_query)
                        ? t.salesforce_restapi_query.name : has(t.salesforce_restapi_search) ? t.salesforce_restapi_search.name
                        : has(t.salesforce_bulkapi_query_job) ? t.salesforce_bulkapi_query_job.name : has(t.salesforce_toolingapi)
                        ? t.salesforce_toolingapi.name : has(t.salesforce_soapapi_merge) ? t.salesforce_soapapi_merge.name
                        : has(t.plugin) ? t.plugin.name : '''')].map(n, n.filter(a, a != '''' && n.indexOf(a) != n.lastIndexOf(a)))[0])
                        == 0'
                      message: task names must be unique
                      messageExpression: '''there is more than one task named "%s"''.format([[self.map(t, has(t.generate)
                        ? t.generate.name : has(t.iterate) ? t.iterate.name : has(t.buffer) ? t.buffer.name : has(t.convert)
                        ? t.convert.name : has(t.log) ? t.log.name : has(t.validate) ? t.validate.name : has(t.script) ? t.script.name
                        : has(t.python) ? t.python.name : has(t.sql) ? t.sql.name : has(t.http_endpoint) ? t.http_endpoint.name
                        : has(t.http_request) ? t.http_request.name : has(t.kafka_subscribe) ? t.kafka_subscribe.name : has(t.kafka_produce)
                        ? t.kafka_produce.name : has(t.nats_jetstream_subscriber) ? t.nats_jetstream_subscriber.name : has(t.nats_jetstream_publisher)
                        ? t.nats_jetstream_publisher.name : has(t.nats_kv_store) ? t.nats_kv_store.name : has(t.git_sync)
                        ? t.git_sync.name : has(t.oci_sync) ? t.oci_sync.name : has(t.mongodb_collection) ? t.mongodb_collection.name
                        : has(t.mongodb_change_stream) ? t.mongodb_change_stream.name : has(t.postgres_cdc) ? t.postgres_cdc.name
                        : has(t.mssql_query) ? t.mssql_query.name : has(t.postgres_query) ? t.postgres_query.name : has(t.postgres_write)
                        ? t.postgres_write.name : has(t.object_store) ? t.object_store.name : has(t.object_store_inbox) ?
                        t.object_store_inbox.name : has(t.gcp_bigquery_query) ? t.gcp_bigquery_query.name : has(t.gcp_bigquery_job)
                        ? t.gcp_bigquery_job.name : has(t.gcp_bigquery_storage_read) ? t.gcp_bigquery_storage_read.name :
                        has(t.gcp_bigquery_storage_write) ? t.gcp_bigquery_storage_write.name : has(t.html_scrape) ? t.html_scrape.name
                        : has(t.ai_completion) ? t.ai_completion.name : has(t.llm_proxy) ? t.llm_proxy.name : has(t.mcp_tool)
                        ? t.mcp_tool.name : has(t.mcp_resource) ? t.mcp_resource.name : has(t.mcp_prompt) ? t.mcp_prompt.name
                        : has(t.salesforce_pubsubapi_subscriber) ? t.salesforce_pubsubapi_subscriber.name : has(t.salesforce_pubsubapi_publisher)
                        ? t.salesforce_pubsubapi_publisher.name : has(t.salesforce_restapi_sobject) ? t.salesforce_restapi_sobject.name
                        : has(t.salesforce_restapi_composite) ? t.salesforce_restapi_composite.name : has(t.salesforce_restapi_query)
                        ? t.salesforce_restapi_query.name : has(t.salesforce_restapi_search) ? t.salesforce_restapi_search.name
                        : has(t.salesforce_bulkapi_query_job) ? t.salesforce_bulkapi_query_job.name : has(t.salesforce_toolingapi)
                        ? t.salesforce_toolingapi.name : has(t.salesforce_soapapi_merge) ? t.salesforce_soapapi_merge.name
                        : has(t.plugin) ? t.plugin.name : '''')].map(n, n.filter(a, a != '''' && n.indexOf(a) != n.lastIndexOf(a)))[0][0]])'
                    - rule: 'size([self.map(t, has(t.generate) ? t.generate.name : has(t.iterate) ? t.iterate.name : has(t.buffer)
                        ? t.buffer.name : has(t.convert) ? t.convert.name : has(t.log) ? t.log.name : has(t.validate) ? t.validate.name
                        : has(t.script) ? t.script.name : has(t.python) ? t.python.name : has(t.sql) ? t.sql.name : has(t.http_endpoint)
                        ? t.http_endpoint.name : has(t.http_request) ? t.http_request.name : has(t.kafka_subscribe) ? t.kafka_subscribe.name
                        : has(t.kafka_produce) ? t.kafka_produce.name : has(t.nats_jetstream_subscriber) ? t.nats_jetstream_subscriber.name
                        : has(t.nats_jetstream_publisher) ? t.nats_jetstream_publisher.name : has(t.nats_kv_store) ? t.nats_kv_store.name
                        : has(t.git_sync) ? t.git_sync.name : has(t.oci_sync) ? t.oci_sync.name : has(t.mongodb_collection)
                        ? t.mongodb_collection.name : has(t.mongodb_change_stream) ? t.mongodb_change_stream.name : has(t.postgres_cdc)
                        ? t.postgres_cdc.name : has(t.mssql_query) ? t.mssql_query.name : has(t.postgres_query) ? t.postgres_query.name
                        : has(t.postgres_write) ? t.postgres_write.name : has(t.object_store) ? t.object_store.name : has(t.object_store_inbox)
                        ? t.object_store_inbox.name : has(t.gcp_bigquery_query) ? t.gcp_bigquery_query.name : has(t.gcp_bigquery_job)
                        ? t.gcp_bigquery_job.name : has(t.gcp_bigquery_storage_read) ? t.gcp_bigquery_storage_read.name :
                        has(t.gcp_bigquery_storage_write) ? t.gcp_bigquery_storage_write.name : has(t.html_scrape) ? t.html_scrape.name
                        : has(t.ai_completion) ? t.ai_completion.name : has(t.llm_proxy) ? t.llm_proxy.name : has(t.mcp_tool)
                        ? t.mcp_tool.name : has(t.mcp_resource) ? t.mcp_resource.name : has(t.mcp_prompt) ? t.mcp_prompt.name
                        : has(t.salesforce_pubsubapi_subscriber) ? t.salesforce_pubsubapi_subscriber.name : has(t.salesforce_pubsubapi_publisher)
                        ? t.salesforce_pubsubapi_publisher.name : has(t.salesforce_restapi_sobject) ? t.salesforce_restapi_sobject.name
                        : has(t.salesforce_restapi_composite) ? t.salesforce_restapi_composite.name : has(t.salesforce_restapi_query)
                        ? t.salesforce_restapi_query.name : has(t.salesforce_restapi_search) ? t.salesforce_restapi_search.name
                        : has(t.salesforce_bulkapi_query_job) ? t.salesforce_bulkapi_query_job.name : has(t.salesforce_toolingapi)
                        ? t.salesforce_toolingapi.name : has(t.salesforce_soapapi_merge) ? t.salesforce_soapapi_merge.name
                        : has(t.plugin) ? t.plugin.name : '''')].map(n, [n.join('','') + '',''].map(all, self.map(t, [all.split('','',
                        n.indexOf(has(t.generate) ? t.generate.name : has(t.iterate) ? t.iterate.name : has(t.buffer) ? t.buffer.name
                        : has(t.convert) ? t.convert.name : has(t.log) ? t.log.name : has(t.validate) ? t.validate.name :
                        has(t.script) ? t.script.name : has(t.python) ? t.python.name : has(t.sql) ? t.sql.name : has(t.http_endpoint)
                        ? t.http_endpoint.name : has(t.http_request) ? t.http_request.name : has(t.kafka_subscribe) ? t.kafka_subscribe.name
                        : has(t.kafka_produce) ? t.kafka_produce.name : has(t.nats_jetstream_subscriber) ? t.nats_jetstream_subscriber.name
                        : has(t.nats_jetstream_publisher) ? t.nats_jetstream_publisher.name : has(t.nats_kv_store) ? t.nats_kv_store.name
                        : has(t.git_sync) ? t.git_sync.name : has(t.oci_sync) ? t.oci_sync.name : has(t.mongodb_collection)
                        ? t.mongodb_collection.name : has(t.mongodb_change_stream) ? t.mongodb_change_stream.name : has(t.postgres_cdc)
                        ? t.postgres_cdc.name : has(t.mssql_query) ? t.mssql_query.name : has(t.postgres_query) ? t.postgres_query.name
                        : has(t.postgres_write) ? t.postgres_write.name : has(t.object_store) ? t.object_store.name : has(t.object_store_inbox)
                        ? t.object_store_inbox.name : has(t.gcp_bigquery_query) ? t.gcp_bigquery_query.name : has(t.gcp_bigquery_job)
                        ? t.gcp_bigquery_job.name : has(t.gcp_bigquery_storage_read) ? t.gcp_bigquery_storage_read.name :
                        has(t.gcp_bigquery_storage_write) ? t.gcp_bigquery_storage_write.name : has(t.html_scrape) ? t.html_scrape.name
                        : has(t.ai_completion) ? t.ai_completion.name : has(t.llm_proxy) ? t.llm_proxy.name : has(t.mcp_tool)
                        ? t.mcp_tool.name : has(t.mcp_resource) ? t.mcp_resource.name : has(t.mcp_prompt) ? t.mcp_prompt.name
                        : has(t.salesforce_pubsubapi_subscriber) ? t.salesforce_pubsubapi_subscriber.name : has(t.salesforce_pubsubapi_publisher)
                        ? t.salesforce_pubsubapi_publisher.name : has(t.salesforce_restapi_sobject) ? t.salesforce_restapi_sobject.name
                        : has(t.salesforce_restapi_composite) ? t.salesforce_restapi_composite.name : has(t.salesforce_restapi_query)
                        ? t.salesforce_restapi_query.name : has(t.salesforce_restapi_search) ? t.salesforce_restapi_search.name
                        : has(t.salesforce_bulkapi_query_job) ? t.salesforce_bulkapi_query_job.name : has(t.salesforce_toolingapi)
                        ? t.salesforce_toolingapi.name : has(t.salesforce_soapapi_merge) ? t.salesforce_soapapi_merge.name
                        : has(t.plugin) ? t.plugin.name : '''') + 1)].map(earlier, (has(t.generate) && has(t.generate.depends_on)
                        ? t.generate.depends_on : has(t.iterate) && has(t.iterate.depends_on) ? t.iterate.depends_on : has(t.buffer)
                        && has(t.buffer.depends_on) ? t.buffer.depends_on : has(t.convert) && has(t.convert.depends_on) ?
                        t.convert.depends_on : has(t.log) && has(t.log.depends_on) ? t.log.depends_on : has(t.validate) &&
                        has(t.validate.depends_on) ? t.validate.depends_on : has(t.script) && has(t.script.depends_on) ? t.script.depends_on
                        : has(t.python) && has(t.python.depends_on) ? t.python.depends_on : has(t.sql) && has(t.sql.depends_on)
                        ? t.sql.depends_on : has(t.http_endpoint) && has(t.http_endpoint.depends_on) ? t.http_endpoint.depends_on
                        : has(t.http_request) && has(t.http_request.depends_on) ? t.http_request.depends_on : has(t.kafka_subscribe)
                        && has(t.kafka_subscribe.depends_on) ? t.kafka_subscribe.depends_on : has(t.kafka_produce) && has(t.kafka_produce.depends_on)
                        ? t.kafka_produce.depends_on : has(t.nats_jetstream_subscriber) && has(t.nats_jetstream_subscriber.depends_on)
                        ? t.nats_jetstream_subscriber.depends_on : has(t.nats_jetstream_publisher) && has(t.nats_jetstream_publisher.depends_on)
                        ? t.nats_jetstream_publisher.depends_on : has(t.nats_kv_store) && has(t.nats_kv_store.depends_on)
                        ? t.nats_kv_store.depends_on : has(t.git_sync) && has(t.git_sync.depends_on) ? t.git_sync.depends_on
                        : has(t.oci_sync) && has(t.oci_sync.depends_on) ? t.oci_sync.depends_on : has(t.mongodb_collection)
                        && has(t.mongodb_collection.depends_on) ? t.mongodb_collection.depends_on : has(t.mongodb_change_stream)
                        && has(t.mongodb_change_stream.depends_on) ? t.mongodb_change_stream.depends_on : has(t.postgres_cdc)
                        && has(t.postgres_cdc.depends_on) ? t.postgres_cdc.depends_on : has(t.mssql_query) && has(t.mssql_query.depends_on)
                        ? t.mssql_query.depends_on : has(t.postgres_query) && has(t.postgres_query.depends_on) ? t.postgres_query.depends_on
                        : has(t.postgres_write) && has(t.postgres_write.depends_on) ? t.postgres_write.depends_on : has(t.object_store)
                        && has(t.object_store.depends_on) ? t.object_store.depends_on : has(t.object_store_inbox) && has(t.object_store_inbox.depends_on)
                        ? t.object_store_inbox.depends_on : has(t.gcp_bigquery_query) && has(t.gcp_bigquery_query.depends_on)
                        ? t.gcp_bigquery_query.depends_on : has(t.gcp_bigquery_job) && has(t.gcp_bigquery_job.depends_on)
                        ? t.gcp_bigquery_job.depends_on : has(t.gcp_bigquery_storage_read) && has(t.gcp_bigquery_storage_read.depends_on)
                        ? t.gcp_bigquery_storage_read.depends_on : has(t.gcp_bigquery_storage_write) && has(t.gcp_bigquery_storage_write.depends_on)
                        ? t.gcp_bigquery_storage_write.depends_on : has(t.html_scrape) && has(t.html_scrape.depends_on) ?
                        t.html_scrape.depends_on : has(t.ai_completion) && has(t.ai_completion.depends_on) ? t.ai_completion.depends_on
                        : has(t.llm_proxy) && has(t.llm_proxy.depends_on) ? t.llm_proxy.depends_on : has(t.mcp_tool) && has(t.mcp_tool.depends_on)
                        ? t.mcp_tool.depends_on : has(t.mcp_resource) && has(t.mcp_resource.depends_on) ? t.mcp_resource.depends_on
                        : has(t.mcp_prompt) && has(t.mcp_prompt.depends_on) ? t.mcp_prompt.depends_on : has(t.salesforce_pubsubapi_subscriber)
                        && has(t.salesforce_pubsubapi_subscriber.depends_on) ? t.salesforce_pubsubapi_subscriber.depends_on
                        : has(t.salesforce_pubsubapi_publisher) && has(t.salesforce_pubsubapi_publisher.depends_on) ? t.salesforce_pubsubapi_publisher.depends_on
                        : has(t.salesforce_restapi_sobject) && has(t.salesforce_restapi_sobject.depends_on) ? t.salesforce_restapi_sobject.depends_on
                        : has(t.salesforce_restapi_composite) && has(t.salesforce_restapi_composite.depends_on) ? t.salesforce_restapi_composite.depends_on
                        : has(t.salesforce_restapi_query) && has(t.salesforce_restapi_query.depends_on) ? t.salesforce_restapi_query.depends_on
                        : has(t.salesforce_restapi_search) && has(t.salesforce_restapi_search.depends_on) ? t.salesforce_restapi_search.depends_on
                        : has(t.salesforce_bulkapi_query_job) && has(t.salesforce_bulkapi_query_job.depends_on) ? t.salesforce_bulkapi_query_job.depends_on
                        : has(t.salesforce_toolingapi) && has(t.salesforce_toolingapi.depends_on) ? t.salesforce_toolingapi.depends_on
                        : has(t.salesforce_soapapi_merge) && has(t.salesforce_soapapi_merge.depends_on) ? t.salesforce_soapapi_merge.depends_on
                        : has(t.plugin) && has(t.plugin.depends_on) ? t.plugin.depends_on : []).filter(d, !(d in earlier)))[0]).filter(s,
                        size(s) > 0))[0])[0]) == 0'
                      message: depends_on may name only earlier tasks
                      messageExpression: '''depends_on names "%s", which is not an earlier task''.format([[self.map(t, has(t.generate)
                        ? t.generate.name : has(t.iterate) ? t.iterate.name : has(t.buffer) ? t.buffer.name : has(t.convert)
                        ? t.convert.name : has(t.log) ? t.log.name : has(t.validate) ? t.validate.name : has(t.script) ? t.script.name
                        : has(t.python) ? t.python.name : has(t.sql) ? t.sql.name : has(t.http_endpoint) ? t.http_endpoint.name
                        : has(t.http_request) ? t.http_request.name : has(t.kafka_subscribe) ? t.kafka_subscribe.name : has(t.kafka_produce)
                        ? t.kafka_produce.name : has(t.nats_jetstream_subscriber) ? t.nats_jetstream_subscriber.name : has(t.nats_jetstream_publisher)
                        ? t.nats_jetstream_publisher.name : has(t.nats_kv_store) ? t.nats_kv_store.name : has(t.git_sync)
                        ? t.git_sync.name : has(t.oci_sync) ? t.oci_sync.name : has(t.mongodb_collection) ? t.mongodb_collection.name
                        : has(t.mongodb_change_stream) ? t.mongodb_change_stream.name : has(t.postgres_cdc) ? t.postgres_cdc.name
                        : has(t.mssql_query) ? t.mssql_query.name : has(t.postgres_query) ? t.postgres_query.name : has(t.postgres_write)
                        ? t.postgres_write.name : has(t.object_store) ? t.object_store.name : has(t.object_store_inbox) ?
                        t.object_store_inbox.name : has(t.gcp_bigquery_query) ? t.gcp_bigquery_query.name : has(t.gcp_bigquery_job)
                        ? t.gcp_bigquery_job.name : has(t.gcp_bigquery_storage_read) ? t.gcp_bigquery_storage_read.name :
                        has(t.gcp_bigquery_storage_write) ? t.gcp_bigquery_storage_write.name : has(t.html_scrape) ? t.html_scrape.name
                        : has(t.ai_completion) ? t.ai_completion.name : has(t.llm_proxy) ? t.llm_proxy.name : has(t.mcp_tool)
                        ? t.mcp_tool.name : has(t.mcp_resource) ? t.mcp_resource.name : has(t.mcp_prompt) ? t.mcp_prompt.name
                        : has(t.salesforce_pubsubapi_subscriber) ? t.salesforce_pubsubapi_subscriber.name : has(t.salesforce_pubsubapi_publisher)
                        ? t.salesforce_pubsubapi_publisher.name : has(t.salesforce_restapi_sobject) ? t.salesforce_restapi_sobject.name
                        : has(t.salesforce_restapi_composite) ? t.salesforce_restapi_composite.name : has(t.salesforce_restapi_query)
                        ? t.salesforce_restapi_query.name : has(t.salesforce_restapi_search) ? t.salesforce_restapi_search.name
                        : has(t.salesforce_bulkapi_query_job) ? t.salesforce_bulkapi_query_job.name : has(t.salesforce_toolingapi)
                        ? t.salesforce_toolingapi.name : has(t.salesforce_soapapi_merge) ? t.salesforce_soapapi_merge.name
                        : has(t.plugin) ? t.plugin.name : '''')].map(n, [n.join('','') + '',''].map(all, self.map(t, [all.split('','',
                        n.indexOf(has(t.generate) ? t.generate.name : has(t.iterate) ? t.iterate.name : has(t.buffer) ? t.buffer.name
                        : has(t.convert) ? t.convert.name : has(t.log) ? t.log.name : has(t.validate) ? t.validate.name :
                        has(t.script) ? t.script.name : has(t.python) ? t.python.name : has(t.sql) ? t.sql.name : has(t.http_endpoint)
                        ? t.http_endpoint.name : has(t.http_request) ? t.http_request.name : has(t.kafka_subscribe) ? t.kafka_subscribe.name
                        : has(t.kafka_produce) ? t.kafka_produce.name : has(t.nats_jetstream_subscriber) ? t.nats_jetstream_subscriber.name
                        : has(t.nats_jetstream_publisher) ? t.nats_jetstream_publisher.name : has(t.nats_kv_store) ? t.nats_kv_store.name
                        : has(t.git_sync) ? t.git_sync.name : has(t.oci_sync) ? t.oci_sync.name : has(t.mongodb_collection)
                        ? t.mongodb_collection.name : has(t.mongodb_change_stream) ? t.mongodb_change_stream.name : has(t.postgres_cdc)
                        ? t.postgres_cdc.name : has(t.mssql_query) ? t.mssql_query.name : has(t.postgres_query) ? t.postgres_query.name
                        : has(t.postgres_write) ? t.postgres_write.name : has(t.object_store) ? t.object_store.name : has(t.object_store_inbox)
                        ? t.object_store_inbox.name : has(t.gcp_bigquery_query) ? t.gcp_bigquery_query.name : has(t.gcp_bigquery_job)
                        ? t.gcp_bigquery_job.name : has(t.gcp_bigquery_storage_read) ? t.gcp_bigquery_storage_read.name :
                        has(t.gcp_bigquery_storage_write) ? t.gcp_bigquery_storage_write.name : has(t.html_scrape) ? t.html_scrape.name
                        : has(t.ai_completion) ? t.ai_completion.name : has(t.llm_proxy) ? t.llm_proxy.name : has(t.mcp_tool)
                        ? t.mcp_tool.name : has(t.mcp_resource) ? t.mcp_resource.name : has(t.mcp_prompt) ? t.mcp_prompt.name
                        : has(t.salesforce_pubsubapi_subscriber) ? t.salesforce_pubsubapi_subscriber.name : has(t.salesforce_pubsubapi_publisher)
                        ? t.salesforce_pubsubapi_publisher.name : has(t.salesforce_restapi_sobject) ? t.salesforce_restapi_sobject.name
                        : has(t.salesforce_restapi_composite) ? t.salesforce_restapi_composite.name : has(t.salesforce_restapi_query)
                        ? t.salesforce_restapi_query.name : has(t.salesforce_restapi_search) ? t.salesforce_restapi_search.name
                        : has(t.salesforce_bulkapi_query_job) ? t.salesforce_bulkapi_query_job.name : has(t.salesforce_toolingapi)
                        ? t.salesforce_toolingapi.name : has(t.salesforce_soapapi_merge) ? t.salesforce_soapapi_merge.name
                        : has(t.plugin) ? t.plugin.name : '''') + 1)].map(earlier, (has(t.generate) && has(t.generate.depends_on)
                        ? t.generate.depends_on : has(t.iterate) && has(t.iterate.depends_on) ? t.iterate.depends_on : has(t.buffer)
                        && has(t.buffer.depends_on) ? t.buffer.depends_on : has(t.convert) && has(t.convert.depends_on) ?
                        t.convert.depends_on : has(t.log) && has(t.log.depends_on) ? t.log.depends_on : has(t.validate) &&
                        has(t.validate.depends_on) ? t.validate.depends_on : has(t.script) && has(t.script.depends_on) ? t.script.depends_on
                        : has(t.python) && has(t.python.depends_on) ? t.python.depends_on : has(t.sql) && has(t.sql.depends_on)
                        ? t.sql.depends_on : has(t.http_endpoint) && has(t.http_endpoint.depends_on) ? t.http_endpoint.depends_on
                        : has(t.http_request) && has(t.http_request.depends_on) ? t.http_request.depends_on : has(t.kafka_subscribe)
                        && has(t.kafka_subscribe.depends_on) ? t.kafka_subscribe.depends_on : has(t.kafka_produce) && has(t.kafka_produce.depends_on)
                        ? t.kafka_produce.depends_on : has(t.nats_jetstream_subscriber) && has(t.nats_jetstream_subscriber.depends_on)
                        ? t.nats_jetstream_subscriber.depends_on : has(t.nats_jetstream_publisher) && has(t.nats_jetstream_publisher.depends_on)
                        ? t.nats_jetstream_publisher.depends_on : has(t.nats_kv_store) && has(t.nats_kv_store.depends_on)
                        ? t.nats_kv_store.depends_on : has(t.git_sync) && has(t.git_sync.depends_on) ? t.git_sync.depends_on
                        : has(t.oci_sync) && has(t.oci_sync.depends_on) ? t.oci_sync.depends_on : has(t.mongodb_collection)
                        && has(t.mongodb_collection.depends_on) ? t.mongodb_collection.depends_on : has(t.mongodb_change_stream)
                        && has(t.mongodb_change_stream.depends_on) ? t.mongodb_change_stream.depends_on : has(t.postgres_cdc)
                        && has(t.postgres_cdc.depends_on) ? t.postgres_cdc.depends_on : has(t.mssql_query) && has(t.mssql_query.depends_on)
                        ? t.mssql_query.depends_on : has(t.postgres_query) && has(t.postgres_query.depends_on) ? t.postgres_query.depends_on
                        : has(t.postgres_write) && has(t.postgres_write.depends_on) ? t.postgres_write.depends_on : has(t.object_store)
                        && has(t.object_store.depends_on) ? t.object_store.depends_on : has(t.object_store_inbox) && has(t.object_store_inbox.depends_on)
                        ? t.object_store_inbox.depends_on : has(t.gcp_bigquery_query) && has(t.gcp_bigquery_query.depends_on)
                        ? t.gcp_bigquery_query.depends_on : has(t.gcp_bigquery_job) && has(t.gcp_bigquery_job.depends_on)
                        ? t.gcp_bigquery_job.depends_on : has(t.gcp_bigquery_storage_read) && has(t.gcp_bigquery_storage_read.depends_on)
                        ? t.gcp_bigquery_storage_read.depends_on : has(t.gcp_bigquery_storage_write) && has(t.gcp_bigquery_storage_write.depends_on)
                        ? t.gcp_bigquery_storage_write.depends_on : has(t.html_scrape) && has(t.html_scrape.depends_on) ?
                        t.html_scrape.depends_on : has(t.ai_completion) && has(t.ai_completion.depends_on) ? t.ai_completion.depends_on
                        : has(t.llm_proxy) && has(t.llm_proxy.depends_on) ? t.llm_proxy.depends_on : has(t.mcp_tool) && has(t.mcp_tool.depends_on)
                        ? t.mcp_tool.depends_on : has(t.mcp_resource) && has(t.mcp_resource.depends_on) ? t.mcp_resource.depends_on
                        : has(t.mcp_prompt) && has(t.mcp_prompt.depends_on) ? t.mcp_prompt.depends_on : has(t.salesforce_pubsubapi_subscriber)
                        && has(t.salesforce_pubsubapi_subscriber.depends_on) ? t.salesforce_pubsubapi_subscriber.depends_on
                        : has(t.salesforce_pubsubapi_publisher) && has(t.salesforce_pubsubapi_publisher.depends_on) ? t.salesforce_pubsubapi_publisher.depends_on
                        : has(t.salesforce_restapi_sobject) && has(t.salesforce_restapi_sobject.depends_on) ? t.salesforce_restapi_sobject.depends_on
                        : has(t.salesforce_restapi_composite) && has(t.salesforce_restapi_composite.depends_on) ? t.salesforce_restapi_composite.depends_on
                        : has(t.salesforce_restapi_query) && has(t.salesforce_restapi_query.depends_on) ? t.salesforce_restapi_query.depends_on
                        : has(t.salesforce_restapi_search) && has(t.salesforce_restapi_search.depends_on) ? t.salesforce_restapi_search.depends_on
                        : has(t.salesforce_bulkapi_query_job) && has(t.salesforce_bulkapi_query_job.depends_on) ? t.salesforce_bulkapi_query_job.depends_on
                        : has(t.salesforce_toolingapi) && has(t.salesforce_toolingapi.depends_on) ? t.salesforce_toolingapi.depends_on
                        : has(t.salesforce_soapapi_merge) && has(t.salesforce_soapapi_merge.depends_on) ? t.salesforce_soapapi_merge.depends_on
                        : has(t.plugin) && has(t.plugin.depends_on) ? t.plugin.depends_on : []).filter(d, !(d in earlier)))[0]).filter(s,
                        size(s) > 0))[0])[0][0][0]])'
                  name:
                    type: string
                    description: The name in logs and metrics; by default the file's or the Flow's.
                  labels:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: Free-form notes, such as a description and tags.
                  require_leader_election:
                    type: boolean
                    description: True runs every source but the serving ones on one replica, false runs all on each replica;
                      unset, only sources that would repeat themselves run on one.
                  dead_letter:
                    type: object
                    properties:
                      after:
                        type: integer
                        minimum: 1
                        description: The deliveries that a message may fail on its own.
                      during_outage:
                        type: string
                        enum:
                        - letter
                        - wait
                        description: With wait, a transient failure counts only while its task works for other messages.
                      tasks:
                        type: array
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        minItems: 1
                        maxItems: 128
                        description: The chain that takes its letter, written like the flow's tasks.
                    required:
                    - tasks
                    description: Where a message goes that keeps failing.
                  parallel_instances:
                    type: integer
                    minimum: 1
                    maximum: 256
                    description: Copies of the graph in each worker.
                  shutdown_timeout:
                    type: string
                    description: How long a stop may take; by default the app's.
                required:
                - tasks
                description: The flow, exactly as under the `flow` key of a flow file.
              config:
                type: object
                properties:
                  flows:
                    type: object
                    properties:
                      path:
                        type: string
                        description: A folder. For flows, also a file or a glob.
                      cache:
                        type: object
                        properties:
                          enabled:
                            type: boolean
                            description: Whether to read the bucket.
                          prefix:
                            type: string
                            pattern: ^[-\w/=]+(\.[-\w/=]+)*$
                            description: What the keys start with, before a dot; by default `flows` or `resources`.
                          db_name:
                            type: string
                            pattern: ^[A-Za-z0-9_-]+$
                            maxLength: 200
                            description: The bucket's name.
                          allow_python:
                            type: boolean
                            description: Run Python code and plugins that come from NATS, as flows or as resources.
                        description: A NATS bucket to read as well; a file wins a clash.
                    description: Where `flowgen --config` finds its flows.
                  resources:
                    type: object
                    properties:
                      path:
                        type: string
                        description: A folder. For flows, also a file or a glob.
                      cache:
                        type: object
                        properties:
                          enabled:
                            type: boolean
                            description: Whether to read the bucket.
                          prefix:
                            type: string
                            pattern: ^[-\w/=]+(\.[-\w/=]+)*$
                            description: What the keys start with, before a dot; by default `flows` or `resources`.
                          db_name:
                            type: string
                            pattern: ^[A-Za-z0-9_-]+$
                            maxLength: 200
                            description: The bucket's name.
                        description: A NATS bucket to read as well; a file wins a clash.
                    description: Where resources come from.
                  credentials:
                    type: object
                    properties:
                      path:
                        type: string
                        description: The folder under which a relative `credentials_path` is found.
                    description: Where credentials files are.
                  cache:
                    type: object
                    properties:
                      enabled:
                        type: boolean
                        description: False keeps state in memory, whatever the type.
                      type:
                        type: string
                        enum:
                        - memory
                        - nats
                        - configmap
                        - sqlite
                        description: The backend.
                      path:
                        type: string
                        description: The SQLite file, which is created if it is missing. Not for a Flow resource.
                      url:
                        type: string
                        description: The NATS servers, separated by commas.
                      credentials_path:
                        type: string
                        description: The file with the NATS login and TLS settings.
                      domain:
                        type: string
                        pattern: ^[^\s\x00-\x1f.*>]+$
                        maxLength: 255
                        description: The JetStream domain of the buckets; by default that of the server.
                      runtime:
                        type: object
                        properties:
                          db_name:
                            type: string
                            pattern: ^[A-Za-z0-9_-]+$
                            maxLength: 200
                            description: The bucket's name.
                        description: The NATS bucket for `ctx.cache`.
                      system:
                        type: object
                        properties:
                          db_name:
                            type: string
                            pattern: ^[A-Za-z0-9_-]+$
                            maxLength: 200
                            description: The bucket's name.
                        description: The NATS bucket for cursors and leases.
                      history:
                        type: integer
                        minimum: 1
                        maximum: 64
                        description: How many values of a key a new NATS bucket keeps.
                      replicas:
                        type: integer
                        minimum: 1
                        maximum: 5
                        description: How many servers of a NATS cluster hold a new bucket.
                      tombstone_ttl:
                        type: string
                        description: How long NATS keeps the marker of a deleted key.
                    description: Where cursors, leases and `ctx.cache` are kept.
                  retry:
                    type: object
                    properties:
                      max_attempts:
                        x-kubernetes-int-or-string: true
                        minimum: 1
                        pattern: ^(unlimited|none)$
                        description: Attempts in all, the first included, or `unlimited`.
                      initial_backoff:
                        type: string
                        description: The first wait. Each later one doubles, ±50%.
                      max_backoff:
                        type: string
                        description: The longest wait, at most 5 minutes.
                    description: The retry settings of tasks that have none.
                  script_returns:
                    type: string
                    enum:
                    - data
                    - events
                    description: The `returns` of scripts that set none.
                  host:
                    type: string
                    description: The address that listeners bind; 0.0.0.0 in a pod.
                  http_server:
                    type: object
                    properties:
                      enabled:
                        type: boolean
                        description: False forbids tasks that need this listener.
                      port:
                        type: integer
                        minimum: 0
                        maximum: 65535
                        description: The port; 0 picks a free one.
                      path:
                        type: string
                        description: A prefix for every route.
                      credentials_path:
                        type: string
                        minLength: 1
                        description: A file with the keys that callers must give.
                      auth:
                        type: object
                        properties:
                          type:
                            type: string
                            enum:
                            - jwt
                            - oidc
                            - session
                            description: The kind of token.
                          required:
                            type: boolean
                            description: Whether every route of this listener needs a user.
                          secret:
                            type: string
                            minLength: 1
                            description: 'jwt: the HS256 secret.'
                          credentials_path:
                            type: string
                            minLength: 1
                            description: 'jwt: a file with `secret` or `secrets`, which may rotate.'
                          jwks_url:
                            type: string
                            pattern: ^https?://\S+$
                            description: 'jwt: where the public keys are.'
                          issuer_url:
                            type: string
                            pattern: ^https?://\S+$
                            description: 'oidc: the issuer, whose keys are discovered.'
                          audience:
                            type: string
                            minLength: 1
                            description: What a token's `aud` must be.
                          issuer:
                            type: string
                            minLength: 1
                            description: What a token's `iss` must be.
                          user_id_claim:
                            type: string
                            description: The claim that names the user.
                          validation_url:
                            type: string
                            pattern: ^https?://\S+$
                            description: 'session: answers a GET with the token by giving its claims.'
                          user_id_field:
                            type: string
                            description: 'session: the key that names the user.'
                        required:
                        - type
                        description: How users' bearer tokens are checked.
                      max_pending_bytes:
                        type: integer
                        minimum: 1
                        description: The most bytes of requests that one task holds at a time.
                      upload_timeout:
                        type: string
                        description: How long a request's body may take to arrive.
                    description: The listener for http_endpoint tasks.
                  mcp_server:
                    type: object
                    properties:
                      enabled:
                        type: boolean
                        description: False forbids tasks that need this listener.
                      port:
                        type: integer
                        minimum: 0
                        maximum: 65535
                        description: The port; 0 picks a free one.
                      path:
                        type: string
                        description: The path of the MCP endpoint.
                      credentials_path:
                        type: string
                        minLength: 1
                        description: A file with the keys that callers must give.
                      auth:
                        type: object
                        properties:
                          type:
                            type: string
                            enum:
                            - jwt
                            - oidc
                            - session
                            description: The kind of token.
                          required:
                            type: boolean
                            description: Whether every route of this listener needs a user.
                          secret:
                            type: string
                            minLength: 1
                            description: 'jwt: the HS256 secret.'
                          credentials_path:
                            type: string
                            minLength: 1
                            description: 'jwt: a file with `secret` or `secrets`, which may rotate.'
                          jwks_url:
                            type: string
                            pattern: ^https?://\S+$
                            description: 'jwt: where the public keys are.'
                          issuer_url:
                            type: string
                            pattern: ^https?://\S+$
                            description: 'oidc: the issuer, whose keys are discovered.'
                          audience:
                            type: string
                            minLength: 1
                            description: What a token's `aud` must be.
                          issuer:
                            type: string
                            minLength: 1
                            description: What a token's `iss` must be.
                          user_id_claim:
                            type: string
                            description: The claim that names the user.
                          validation_url:
                            type: string
                            pattern: ^https?://\S+$
                            description: 'session: answers a GET with the token by giving its claims.'
                          user_id_field:
                            type: string
                            description: 'session: the key that names the user.'
                        required:
                        - type
                        description: How users' bearer tokens are checked.
                      max_pending_bytes:
                        type: integer
                        minimum: 1
                        description: The most bytes of requests that one task holds at a time.
                      upload_timeout:
                        type: string
                        description: How long a request's body may take to arrive.
                      resource_uri_scheme:
                        type: string
                        pattern: ^[a-z][a-z0-9+.-]*$
                        description: The scheme of resources with no `uri`.
                      max_body_bytes:
                        type: integer
                        minimum: 1
                        description: The largest request.
                    description: The listener for MCP tools, resources and prompts.
                  ai_gateway:
                    type: object
                    properties:
                      enabled:
                        type: boolean
                        description: False forbids tasks that need this listener.
                      port:
                        type: integer
                        minimum: 0
                        maximum: 65535
                        description: The port; 0 picks a free one.
                      path:
                        type: string
                        description: A prefix for every route.
                      credentials_path:
                        type: string
                        minLength: 1
                        description: A file with the keys that callers must give.
                      auth:
                        type: object
                        properties:
                          type:
                            type: string
                            enum:
                            - jwt
                            - oidc
                            - session
                            description: The kind of token.
                          required:
                            type: boolean
                            description: Whether every route of this listener needs a user.
                          secret:
                            type: string
                            minLength: 1
                            description: 'jwt: the HS256 secret.'
                          credentials_path:
                            type: string
                            minLength: 1
                            description: 'jwt: a file with `secret` or `secrets`, which may rotate.'
                          jwks_url:
                            type: string
                            pattern: ^https?://\S+$
                            description: 'jwt: where the public keys are.'
                          issuer_url:
                            type: string
                            pattern: ^https?://\S+$
                            description: 'oidc: the issuer, whose keys are discovered.'
                          audience:
                            type: string
                            minLength: 1
                            description: What a token's `aud` must be.
                          issuer:
                            type: string
                            minLength: 1
                            description: What a token's `iss` must be.
                          user_id_claim:
                            type: string
                            description: The claim that names the user.
                          validation_url:
                            type: string
                            pattern: ^https?://\S+$
                            description: 'session: answers a GET with the token by giving its claims.'
                          user_id_field:
                            type: string
                            description: 'session: the key that names the user.'
                        required:
                        - type
                        description: How users' bearer tokens are checked.
                      max_pending_bytes:
                        type: integer
                        minimum: 1
                        description: The most bytes of requests that one task holds at a time.
                      upload_timeout:
                        type: string
                        description: How long a request's body may take to arrive.
                      max_body_bytes:
                        type: integer
                        minimum: 1
                        description: The largest request.
                    description: The listener for llm_proxy tasks.
                  health:
                    type: object
                    properties:
                      enabled:
                        type: boolean
                        description: Whether to listen.
                      port:
                        type: integer
                        minimum: 0
                        maximum: 65535
                        description: The port; 0 picks a free one.
                    description: The listener for /livez, /readyz and /metrics; always on in a pod.
                  telemetry:
                    type: object
                    properties:
                      enabled:
                        type: boolean
                        description: Whether to trace.
                      service_name:
                        type: string
                        description: The `service.name` of the spans.
                      sample_ratio:
                        type: number
                        minimum: 0
                        maximum: 1
                        description: The share of messages to trace, of those that come with no trace.
                      backend:
                        type: object
                        properties:
                          type:
                            type: string
                            enum:
                            - remote
                            - memory
                            description: '`remote` sends traces over OTLP; `memory` sends none.'
                          endpoint:
                            type: string
                            description: The collector's URL; unset, OTEL_EXPORTER_OTLP_ENDPOINT or localhost.
                          protocol:
                            type: string
                            enum:
                            - grpc
                            - http
                            description: Which form of OTLP it takes.
                        description: Where traces go.
                    description: Sends OpenTelemetry traces.
                  shutdown_timeout:
                    type: string
                    description: How long a flow may take to drain when it is stopped.
                  shutdown_delay:
                    type: string
                    description: How long listeners keep answering after SIGTERM; 5s in a pod.
                  stay_up:
                    type: boolean
                    description: Keep running when every source has finished; true in a pod.
                description: 'The app config: retry, cache, servers and telemetry.'
              replicas:
                type: integer
                minimum: 0
                maximum: 10000
                description: How many worker pods run the flow.
                default: 1
              autoscaling:
                type: object
                properties:
                  minReplicas:
                    type: integer
                    minimum: 0
                    maximum: 10000
                    description: The fewest workers; at 0 an idle Flow has no pod.
                  maxReplicas:
                    type: integer
                    minimum: 1
                    maximum: 10000
                    description: The most workers.
                  backlogPerReplica:
                    type: integer
                    minimum: 1
                    description: One worker runs for each this many waiting messages.
                  wakeInterval:
                    type: string
                    description: At zero, how long until a pod starts to look for messages.
                required:
                - maxReplicas
                description: Follows the backlog, and then `replicas` is ignored.
              suspend:
                type: boolean
                description: Stops all workers, and keeps `replicas` for when they resume.
              runAs:
                type: string
                enum:
                - Deployment
                - Job
                description: Job runs a flow whose one source is `generate` as a Job (`count`) or a CronJob (`cron`).
              resourcesFrom:
                type: array
                items:
                  type: object
                  properties:
                    configMap:
                      type: string
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      maxLength: 253
                      description: Its name. It must carry the label flowgen.io/role=resources.
                    prefix:
                      type: string
                      pattern: ^(\.?[^/.][^/]*/)*(\.?[^/.][^/]*)?$
                      maxLength: 253
                      description: Put before each entry's name to give its resource key, such as scripts/.
                  required:
                  - configMap
                  description: A ConfigMap whose entries are resources.
                maxItems: 64
                description: ConfigMaps that hold scripts, schemas and other resources.
              credentials:
                type: array
                items:
                  type: object
                  properties:
                    secret:
                      type: string
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      maxLength: 253
                      description: Its name.
                    mountPath:
                      type: string
                      pattern: ^/
                      description: The folder of its files, instead of /etc/flowgen/credentials/<secret>.
                  required:
                  - secret
                  description: A Secret whose entries are credentials files.
                maxItems: 64
                description: Secrets that hold credentials files.
              stateId:
                type: string
                minLength: 1
                maxLength: 253
                description: The identity that state is kept under, instead of <namespace>/<name>. It keeps state through
                  a rename.
              keepState:
                type: boolean
                description: Whether stream cursors and the cache outlive the Flow.
              worker:
                type: object
                properties:
                  image:
                    type: string
                    minLength: 1
                    description: Replaces the operator's default worker image.
                  imagePullPolicy:
                    type: string
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    description: When to pull the image.
                  imagePullSecrets:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          maxLength: 253
                          description: The Secret's name.
                      required:
                      - name
                      description: A login to an image registry.
                    description: Logins to pull the image with.
                  resources:
                    type: object
                    properties:
                      requests:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: 'What the scheduler reserves, such as cpu: 500m.'
                      limits:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: 'What the worker may not exceed, such as memory: 1Gi.'
                    description: CPU and memory.
                  env:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          minLength: 1
                          description: Its name.
                        value:
                          type: string
                          description: Its value.
                        valueFrom:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: Where its value comes from, such as a secretKeyRef.
                      required:
                      - name
                      description: An environment variable, as in a container.
                    description: Environment variables, which a flow reads as env.NAME.
                  envFrom:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    description: Secrets and ConfigMaps whose entries become variables.
                  volumes:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          minLength: 1
                          description: What volumeMounts calls it.
                        configMap:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: A ConfigMap.
                        csi:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: An inline CSI volume.
                        downwardAPI:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: Facts about the pod.
                        emptyDir:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: Scratch space.
                        ephemeral:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: A claim that lives as long as the pod.
                        persistentVolumeClaim:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: An existing claim.
                        projected:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: Several sources in one folder.
                        secret:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: A Secret.
                      required:
                      - name
                      description: A volume of one of the kinds that the restricted Pod Security level allows.
                    description: More volumes.
                  volumeMounts:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          minLength: 1
                          description: The volume's name.
                        mountPath:
                          type: string
                          pattern: ^/
                          description: The path in the container.
                        subPath:
                          type: string
                          description: The part of the volume to mount, instead of all of it.
                        readOnly:
                          type: boolean
                          description: Whether writing is refused.
                      required:
                      - name
                      - mountPath
                      description: Where a volume appears in the worker.
                    description: Where those volumes appear.
                  serviceAccountName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: The account to run as, instead of the Flow's own.
                  nodeSelector:
                    type: object
                    additionalProperties:
                      type: string
                    description: Labels that a node must have.
                  affinity:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: A pod's affinity.
                  tolerations:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    description: A pod's tolerations.
                  topologySpreadConstraints:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    description: How replicas spread over nodes and zones.
                  priorityClassName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: The pods' priority class.
                  podLabels:
                    type: object
                    additionalProperties:
                      type: string
                    description: More labels for the pods.
                  podAnnotations:
                    type: object
                    additionalProperties:
                      type: string
                    description: Annotations for the pods.
                description: Settings of the worker pods.
            required:
            - flow
            description: A flow of tasks, and how to run it.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                description: The metadata.generation that this describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: The aspect, such as Ready.
                    status:
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      description: Whether it holds.
                    reason:
                      type: string
                      description: Why, in one word.
                    message:
                      type: string
                      description: Why, in full.
                    observedGeneration:
                      type: integer
                      description: The metadata.generation that this describes.
                    lastTransitionTime:
                      type: string
                      description: When the status last changed.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  description: One aspect of a Flow's state.
                description: 'Ready: every worker runs the current spec and is ready; Degraded: something needs attention.'
              health:
                type: string
                description: Healthy, Degraded, Starting (no worker is ready yet) or Stopped.
              reason:
                type: string
                description: The reason of Degraded while that is True, and else of Ready.
              affectedReplicas:
                type: integer
                description: The worker pods that Degraded is about.
              backlog:
                type: integer
                description: About how many messages wait at the sources, if that can be measured.
              lastSuccessTime:
                type: string
                description: When a message was last delivered. It lags on a busy flow.
              lastWritten:
                type: object
                properties:
                  backlog:
                    type: string
                    description: Of status.backlog.
                  lastSuccessTime:
                    type: string
                    description: Of status.lastSuccessTime.
                description: When those two were last changed.
              runs:
                type: object
                properties:
                  cronJob:
                    type: string
                    description: The name of the CronJob.
                  schedule:
                    type: string
                    description: Its schedule and time zone.
                  dueTime:
                    type: string
                    description: The first scheduled time since the last success.
                  completed:
                    type: string
                    description: A hash of the flow whose count is done.
                  last:
                    type: object
                    properties:
                      job:
                        type: string
                        description: Its name.
                      finishedAt:
                        type: string
                        description: When it ended.
                      failure:
                        type: string
                        description: Why it failed, if it did.
                    required:
                    - job
                    - finishedAt
                    description: The Job that ended last.
                description: 'With `runAs: Job`, how its Jobs have fared.'
              revision:
                type: string
                description: The latest revision that was rolled out in full.
              targetRevision:
                type: string
                description: The latest revision that passed its checks.
              replicas:
                type: integer
                description: Worker pods of any revision.
              readyReplicas:
                type: integer
                description: Those that are ready.
              autoscaling:
                type: object
                properties:
                  replicas:
                    type: integer
                    description: How many workers are wanted.
                  settings:
                    type: object
                    properties:
                      minReplicas:
                        type: integer
                        minimum: 0
                        maximum: 10000
                        description: The fewest workers; at 0 an idle Flow has no pod.
                      maxReplicas:
                        type: integer
                        minimum: 1
                        maximum: 10000
                        description: The most workers.
                      backlogPerReplica:
                        type: integer
                        minimum: 1
                        description: One worker runs for each this many waiting messages.
                      wakeInterval:
                        type: string
                        description: At zero, how long until a pod starts to look for messages.
                    required:
                    - maxReplicas
                    description: The latest spec.autoscaling that passed its checks.
                  idleSince:
                    type: string
                    description: At zero, when a worker last found nothing to do.
                  lookingSince:
                    type: string
                    description: When a pod was started to look for messages, while it looks.
                  surplusSince:
                    type: string
                    description: Since when the backlog has asked for fewer workers.
                required:
                - replicas
                - settings
                description: The last decision of spec.autoscaling.
              selector:
                type: string
                description: The label selector of the worker pods.
              address:
                type: string
                description: Where the flow answers inside the cluster, if it serves.
              source:
                type: string
                description: The types of the flow's sources.
              store:
                type: object
                properties:
                  cache:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The `cache` section of an app config, with no login in its url.
                  credentials:
                    type: object
                    properties:
                      secret:
                        type: string
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        maxLength: 253
                        description: Its name.
                      mountPath:
                        type: string
                        pattern: ^/
                        description: The folder of its files, instead of /etc/flowgen/credentials/<secret>.
                    required:
                    - secret
                    description: The Secret that holds its `credentials_path`.
                required:
                - cache
                description: Where the flow keeps its state.
              nextStore:
                type: object
                properties:
                  cache:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The `cache` section of an app config, with no login in its url.
                  credentials:
                    type: object
                    properties:
                      secret:
                        type: string
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        maxLength: 253
                        description: Its name.
                      mountPath:
                        type: string
                        pattern: ^/
                        description: The folder of its files, instead of /etc/flowgen/credentials/<secret>.
                    required:
                    - secret
                    description: The Secret that holds its `credentials_path`.
                required:
                - cache
                description: The operator's present store, while the Flow keeps an earlier one.
              upgrade:
                type: object
                properties:
                  phase:
                    type: string
                    enum:
                    - Waiting
                    - Upgrading
                    - Failed
                    description: Failed halts the rollout to other Flows.
                  message:
                    type: string
                    description: What it waits for, or what went wrong.
                required:
                - phase
                - message
                description: Set until the Flow runs the operator's present image and defaults.
              warnings:
                type: array
                items:
                  type: string
                description: What `flowgen lint` would warn of, and what the workers warn of.
            description: What the operator last saw.
{{- end }}
