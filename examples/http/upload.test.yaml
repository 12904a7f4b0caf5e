env: {UPLOADS_URL: "file:///uploads"}
tests:
  - name: a file is stored under its own name
    events:
      - data:
          file: {filename: note.txt, content_type: text/plain, size: 2, content: hi, content_base64: aGk=}
    expect:
      store:
        fields:
          - file_name: note.txt
