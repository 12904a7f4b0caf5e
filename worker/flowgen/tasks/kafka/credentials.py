"""The credentials file of the Kafka tasks."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, StringConstraints, model_validator

from flowgen.tasks.kafka.tls import Block, Tls

_ANY_CASE = BeforeValidator(lambda word: word.upper() if isinstance(word, str) else word)

_Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]
_Text = Annotated[str, StringConstraints(min_length=1)]
# RFC 7628 allows no more, and a control character would end the field.
_ExtensionName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z]+$")]
_ExtensionValue = Annotated[str, StringConstraints(pattern=r"^[ -~]+$")]


class Sasl(Block):
    mechanism: Annotated[_Mechanism, _ANY_CASE] = "SCRAM-SHA-256"
    username: str | None = None
    password: SecretStr | None = None
    token_url: _Text | None = Field(None, repr=False)
    client_id: _Text | None = None
    client_secret: SecretStr | None = Field(None, min_length=1)
    scope: str | None = None
    token_ca_location: _Text | None = None
    token_file: _Text | None = None
    extensions: dict[_ExtensionName, _ExtensionValue] = {}
    region: _Text | None = None
    role_arn: _Text | None = None
    profile: _Text | None = None

    @model_validator(mode="after")
    def _keys_match_mechanism(self) -> Self:
        way: str = self.mechanism
        if way == "AWS_MSK_IAM":
            needed, optional = ["region"], ["role_arn" if self.role_arn else "profile"]
            way += " with role_arn" if self.role_arn else ""
        elif way != "OAUTHBEARER":
            needed, optional = ["username", "password"], []
        elif self.token_file:
            needed, optional = ["token_file"], ["extensions"]
            way += " with token_file"
        else:
            needed, optional = ["token_url", "client_id", "client_secret"], ["scope", "token_ca_location", "extensions"]
            way += " without token_file"
        given = [name for name, value in self if value not in (None, {}) and name != "mechanism"]
        if unused := [name for name in given if name not in needed + optional]:
            raise ValueError(f"the mechanism {way} does not use {', '.join(unused)}")
        if missing := [name for name in needed if name not in given]:
            raise ValueError(f"the mechanism {way} needs {', '.join(missing)}")
        return self


class KafkaCredentials(Block):
    sasl: Sasl | None = None
    ssl: Tls | None = None
    security_protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None, _ANY_CASE] = None

    @property
    def protocol(self) -> str:
        encrypts = self.ssl or (self.sasl and self.sasl.mechanism == "AWS_MSK_IAM")
        return self.security_protocol or ("SASL_" if self.sasl else "") + ("SSL" if encrypts else "PLAINTEXT")

    @model_validator(mode="after")
    def _blocks_match_protocol(self) -> Self:
        if not (self.sasl or self.ssl or self.security_protocol):
            raise ValueError("it needs sasl, ssl or security_protocol")
        if self.protocol.startswith("SASL") != (self.sasl is not None):
            raise ValueError(f"security_protocol {self.protocol} {'ignores' if self.sasl else 'needs'} the sasl block")
        if self.ssl and not self.protocol.endswith("SSL"):
            raise ValueError(f"security_protocol {self.protocol} ignores the ssl block")
        return self
