"""What the operator's settings give a Flow."""

from pydantic import BaseModel

from flowgen_operator.names import Body


class Defaults(BaseModel, frozen=True):
    # A default `spec.worker`, with the image, and a default `spec.config`.
    worker: Body
    app: Body
