"""An HTTP client for the API of a running controller."""

import json
import secrets
from pathlib import Path
from typing import Any

import httpx

from detectors.errors import InputError
from ryu_app.api.parameters import CLIENT_TIMEOUT_SECONDS
from ryu_app.store.directory import StateDirectory, compute_identity_proof


class ApiClient:
    """Calls the controller that has locked `state_directory`. Every failure raises InputError."""

    def __init__(self, state_directory: str | Path) -> None:
        directory = StateDirectory.from_path(state_directory)
        try:
            # Another program may have bound the port of a stopped controller, and must not get the token.
            if not directory.is_locked():
                raise InputError(
                    f"no controller is running with its state in {directory.path}: start"
                    " `ryu-manager ryu_app.ids`, or select another one with --state-dir or --config-file"
                )
            self.urls: list[str] = json.loads(directory.address_file.read_text())["urls"]
            self.token = directory.token_file.read_text().strip()
        except PermissionError as error:
            raise InputError(
                f"{directory.path} belongs to another user: run this command as the controller's user"
            ) from error
        except (OSError, ValueError, KeyError) as error:
            raise InputError("the controller's API is not up; if this persists, see its log") from error

    @property
    def dashboard_url(self) -> str:
        """The dashboard's URL. The token is in the fragment, which a browser does not send in requests."""
        return f"{self.urls[0]}/#token={self.token}"

    def get_json(self, path: str, **query: Any) -> Any:
        """GET `path` with the `query` parameters that are not None, and return the decoded response."""
        return self.send_request("GET", path, params=_drop_none_values(query)).json()

    def post_json(self, path: str, **body: Any) -> Any:
        """POST the `body` fields that are not None to `path`, and return the decoded response."""
        return self.send_request("POST", path, json=_drop_none_values(body)).json()

    def send_request(self, method: str, path: str, **request_options: Any) -> httpx.Response:
        """Send an HTTP `method` request for `path`. `request_options` are passed to httpx."""
        headers = {"Authorization": f"Bearer {self.token}"}
        # `verify` would load certificates that plain HTTP does not need. `trust_env` would send the token
        # to a proxy.
        with httpx.Client(timeout=CLIENT_TIMEOUT_SECONDS, trust_env=False, verify=False) as http_client:
            for url in self.urls:  # a lab has one URL inside its network namespace and one outside
                try:
                    if not self._verify_identity(http_client, url):
                        continue
                    response = http_client.request(method, url + path, headers=headers, **request_options)
                except httpx.ConnectError:
                    continue
                except httpx.HTTPError as error:
                    raise InputError(f"the API at {url} did not respond: {error}") from error
                if response.is_error:
                    is_json = response.headers.get("content-type") == "application/json"
                    raise InputError(response.json()["detail"] if is_json else response.reason_phrase)
                return response
        raise InputError(
            f"cannot reach the controller's API at {' or '.join(self.urls)} from this network namespace"
        )

    def _verify_identity(self, http_client: httpx.Client, url: str) -> bool:
        """Return whether the listener at `url` has the token. The address file may be stale."""
        nonce = secrets.token_hex(16)
        response = http_client.get(f"{url}/api/identity", params={"nonce": nonce})
        return compute_identity_proof(self.token, nonce, response.url.port or 80) in response.text


def _drop_none_values(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
