# Keeps the flows in NATS equal to the flows/ folder of a Git repository. A worker with `flows.cache.enabled` runs them,
# and reloads those that a commit changes.
#
# flowgen run examples/sync/git_to_flows.yaml
flow:
  tasks:
    - generate:
        name: tick
        interval: 30s
    - git_sync:
        name: repository
        repository_url: https://git.example.com/team/flows.git
        path: flows
    - buffer:
        name: whole_commit
        size: 100000 # as many as a commit may have, since pruning needs all files in one batch
        timeout: 1h
        flush_on_completion: true
    - script:
        name: entries
        code: |
          if event.data.batch_size != event.meta.file_count { throw "only part of the commit arrived"; }
          let entries = [];
          for file in event.data.batch {
              let name = file.path;
              if name.ends_with(".yaml") {
                  entries.push(#{ key: name.sub_string(0, name.len() - 5), value: file.content });
              }
          }
          #{ entries: entries }
    - nats_kv_store:
        name: store
        url: "{{env.NATS_URL}}"
        bucket: flowgen_system
        operation: put
        key_prefix: flows.git/
        prune: true
