# An MCP server at http://localhost:3001/mcp/v1 with a tool, two resources and a prompt.
#
# flowgen run examples/ai/mcp_server.yaml --resources examples/ai/resources
flow:
  tasks:
    - mcp_tool:
        name: quote
        description: Works out the net and gross price of an order line, in cents.
        input_schema:
          type: object
          properties:
            quantity: {type: integer, minimum: 1}
            cents: {type: integer, description: The price of one item}
          required: [quantity, cents]
    - script:
        name: price
        code: |
          let net = event.data.quantity * event.data.cents;
          #{ net: net, gross: net * 119 / 100 }

    - mcp_resource:
        name: terms
        description: The shop's terms of sale.
        mime_type: text/markdown
        content: {resource: terms.md}
    - mcp_resource:
        name: delivery
        description: How long delivery to a region takes.
        uri_template: shop://regions/{region}/delivery.md
        content: Orders to {{region}} ship within three days.
        parameters:
          - {name: region, completion: {resource: regions.txt}}

    - mcp_prompt:
        name: offer
        description: Drafts an offer.
        arguments:
          - {name: customer, description: Who it is for, required: true}
          - {name: tone, description: How it should sound, default: friendly, completion: {values: [friendly, formal, brief]}}
        template: Write a {{arguments.tone}} offer to {{arguments.customer}}, with prices from the quote tool.
