#{ order: event.data.id, cents: event.data.quantity * event.data.cents_each }
