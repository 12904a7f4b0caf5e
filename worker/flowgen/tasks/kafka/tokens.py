"""Tokens for SASL OAUTHBEARER. Each new connection asks for one."""

import asyncio
import re
from pathlib import Path
from time import monotonic

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider

from flowgen.clients.credentials import CredentialsFile
from flowgen.errors import FlowgenError, PermanentError, describe
from flowgen.tasks.kafka.credentials import Sasl
from flowgen.tasks.kafka.tls import Tls

_TOKEN = re.compile(r"[!-~]+")
# A signed token lasts 15 minutes, but no longer than the temporary keys behind it.
_SECONDS_TO_REUSE_A_SIGNATURE = 60.0


class NoToken(errors.KafkaError):  # type: ignore[misc]
    """aiokafka tries again after its own errors. Any other would end the task that was connecting."""

    retriable = True

    def __str__(self) -> str:
        return str(self.args[0])


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, sasl: Sasl, credentials_file: Path) -> None:
        self._sasl = sasl
        self._credentials_file = credentials_file

    async def token(self) -> str:
        try:
            return await self._current()
        except FlowgenError as error:
            raise NoToken(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._sasl.extensions

    def refused(self) -> None:
        """A broker did not take the last token."""

    async def _current(self) -> str:
        raise NotImplementedError


class FromFile(Tokens):
    async def _current(self) -> str:
        path = self._credentials_file.parent / Path(self._sasl.token_file or "").expanduser()
        try:
            token = path.read_text("utf-8-sig", "replace").strip()
        except OSError as error:
            raise PermanentError(f"cannot read token_file {path}: {error.strerror}") from None
        if not _TOKEN.fullmatch(token):
            raise PermanentError(f"token_file {path} must hold one token and nothing else")
        return token


class FromEndpoint(Tokens):
    def __init__(self, sasl: Sasl, credentials_file: Path) -> None:
        from flowgen.clients import http_credentials, http_login
        from flowgen.tasks.kafka.web import OccasionalClient

        super().__init__(sasl, credentials_file)
        assert sasl.token_url and sasl.client_id and sasl.client_secret
        client = http_credentials.OAuthClient(
            token_url=sasl.token_url,
            client_id=sasl.client_id,
            client_secret=sasl.client_secret.get_secret_value(),
            scope=sasl.scope,
        )
        # When the file changes, this object is replaced.
        fixed = http_credentials.HttpCredentials(oauth2_client_credentials=client)
        tls = Tls(ca_location=sasl.token_ca_location)
        self._login = http_login.Login(
            CredentialsFile(credentials_file, lambda _: fixed),
            OccasionalClient(lambda: tls.context(credentials_file.parent)),
        )
        self._header = ""

    def refused(self) -> None:
        self._login.refused(self._header)

    async def _current(self) -> str:
        self._header = await self._login.header()
        return self._header.removeprefix("Bearer ")


class FromAws(Tokens):
    _signed = ("", 0.0)  # a token, and until when it is used

    def refused(self) -> None:
        self._signed = ("", 0.0)

    async def _current(self) -> str:
        if monotonic() >= self._signed[1]:
            self._signed = (await asyncio.to_thread(self._sign), monotonic() + _SECONDS_TO_REUSE_A_SIGNATURE)
        return self._signed[0]

    def _sign(self) -> str:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer

        sasl = self._sasl
        try:
            if sasl.role_arn:
                return str(signer.generate_auth_token_from_role_arn(sasl.region, sasl.role_arn, "flowgen")[0])
            if sasl.profile:
                return str(signer.generate_auth_token_from_profile(sasl.region, sasl.profile)[0])
            return str(signer.generate_auth_token(sasl.region)[0])
        except AttributeError:  # the signer does not check that it found any
            raise PermanentError("cannot sign a token for MSK: no AWS credentials were found") from None
        except Exception as error:  # botocore's errors have no common base
            raise PermanentError(f"cannot sign a token for MSK: {describe(error)}") from None


def tokens_for(sasl: Sasl, credentials_file: Path) -> Tokens | None:
    if sasl.mechanism == "AWS_MSK_IAM":
        return FromAws(sasl, credentials_file)
    if sasl.mechanism == "OAUTHBEARER":
        return (FromFile if sasl.token_file else FromEndpoint)(sasl, credentials_file)
    return None
