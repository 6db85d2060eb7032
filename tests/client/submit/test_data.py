from gridrun.client.submit.data import Wanted, pin
from gridrun.spec.datastores import parse_reference


class ThreeVersions:
    def datastore(self, text):
        name, version, _ = parse_reference(text)
        hpd = {"hpd": False, "hpd_preload": False, "hpd_capacity": None, "hpd_throughput": "low"}
        version = version or 3
        return {"owner": "me", "name": name, "version": version, "snapshot": f"{version}", **hpd}


def test_a_bare_name_in_an_argument_is_the_version_that_the_option_gives():
    (one,) = pin(ThreeVersions(), Wanted(("cats:1",), ("cats",), None))
    assert (one.version, one.path, one.spellings) == (1, "/datastores/cats", ("cats:1", "cats"))


def test_two_versions_of_a_name_get_a_path_each():
    pinned = pin(ThreeVersions(), Wanted((), ("cats:1", "cats"), None))
    assert [one.path for one in pinned] == ["/datastores/cats@1", "/datastores/cats@3"]
