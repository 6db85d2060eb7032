import pytest

from gridrun.snapshots.buckets import credentials_of, locate
from gridrun.snapshots.buckets.credentials import choose_credentials
from gridrun.snapshots.buckets.stores import open_store
from gridrun.spec.errors import ConfigError


@pytest.fixture
def home(tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(
        "[default]\naws_access_key_id = A\naws_secret_access_key = a%\n"
        "[work]\naws_access_key_id = B\naws_secret_access_key = b\naws_session_token = t\n"
    )
    (tmp_path / ".aws/config").write_text(
        "[profile work]\nregion = eu-west-1\n[profile sso]\nsso_session = x\n"
    )
    (tmp_path / "broken").write_text("[default]\nhunter2\n")
    return {"HOME": str(tmp_path)}


def test_variables_outrank_a_profile_which_outranks_the_default(home):
    work = {**home, "AWS_PROFILE": "work"}
    keys = {**work, "AWS_ACCESS_KEY_ID": "C", "AWS_SECRET_ACCESS_KEY": "c"}
    chosen = [choose_credentials("s3", credentials_of(given)) for given in (home, work, keys)]
    assert [list(each.values.values()) for each in chosen] == [
        ["A", "a%"],
        ["B", "b", "t"],
        ["C", "c"],
    ]
    assert locate("s3://b", work).region == "eu-west-1"


@pytest.mark.parametrize(
    ("scheme", "variables", "words"),
    [
        ("s3", {"AWS_PROFILE": "typo"}, "'typo' is in neither"),
        ("s3", {"AWS_PROFILE": "sso"}, "only static keys"),
        ("s3", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "Only one"),
        ("s3", {"AWS_CONFIG_FILE": "~/broken"}, "line 2"),
        ("gs", {"GOOGLE_APPLICATION_CREDENTIALS": "~/absent"}, "Cannot read"),
        ("gs", {"GOOGLE_APPLICATION_CREDENTIALS": "~/broken"}, "holds neither"),
        ("gs", {"GOOGLE_OAUTH_ACCESS_TOKEN": "a\nhunter2"}, "line break"),
        ("az", {"AZURE_STORAGE_CONNECTION_STRING": "hunter2"}, "malformed"),
        ("az", {"AZURE_STORAGE_KEY": "hunter2!"}, "not base64"),
    ],
)
def test_unusable_credentials_are_explained(home, scheme, variables, words):
    with pytest.raises(ConfigError, match=words) as error:
        choose_credentials(scheme, {**home, **variables})
    assert "hunter2" not in str(error.value)


def test_only_what_access_needs_is_kept():
    variables = {"AWS_PROFILE": "a", "AWS_SESSION_TOKEN": "", "WANDB_API_KEY": "b"}
    assert credentials_of(variables) == {"AWS_PROFILE": "a"}


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_the_machine_s_identity_is_used_only_on_request(scheme):
    address = locate(f"{scheme}://b", {}, endpoint="http://127.0.0.1:9/acct")
    assert open_store(address, choose_credentials(scheme, {})).credential_provider is not None
    asked = choose_credentials(scheme, {"GRID_CLOUD_IDENTITY": "1"})
    assert open_store(address, asked).credential_provider is None
