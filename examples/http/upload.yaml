# Stores the file that a form uploads, byte for byte.
#
# UPLOADS_URL=file:///tmp/uploads flowgen run examples/http/upload.yaml
# curl localhost:3000/uploads -F file=@logo.png
flow:
  tasks:
    - http_endpoint:
        name: form
        method: POST
        endpoint: /uploads
    - script:
        name: pick_file
        code: |
          ctx.meta.filename = event.data.file.filename;
          event.data.file
    - convert:
        name: to_bytes
        target_format: bytes
    - object_store:
        name: store
        operation: write
        path: "{{env.UPLOADS_URL}}"
        file_name: "{{event.meta.filename}}"
        add_extension: false
