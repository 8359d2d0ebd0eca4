import pytest

from corpus.errors import CrawlmillError
from jobs.spark import java
from tests.support.executables import write_executable


@pytest.fixture(scope="module")
def real_java_home():
    return java.find_java_home()


@pytest.fixture(autouse=True)
def _hide_installed_java(real_java_home, tmp_path, monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(java, "CHECKOUT_JAVA_DIRECTORY", tmp_path / "checkout")


def create_jdk(java_home, version):
    """Create a mock JDK whose launcher fails if it is run."""
    write_executable(java_home / "bin/java", "#!/bin/sh\nexit 1\n")
    (java_home / "release").write_text(f'IMPLEMENTOR="x"\nJAVA_VERSION="{version}"\n')
    return java_home


def test_java_home_precedes_the_path_which_precedes_the_checkout(tmp_path, monkeypatch):
    checkout_jdk = create_jdk(tmp_path / "checkout/lib/jvm", "21.0.2")
    assert java.find_java_home() == checkout_jdk

    path_jdk = create_jdk(tmp_path / "linked", "17")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/java").symlink_to(path_jdk / "bin/java")
    assert java.find_java_home() == path_jdk

    configured_jdk = create_jdk(tmp_path / "configured", "21")
    monkeypatch.setenv("JAVA_HOME", str(configured_jdk))
    assert java.find_java_home() == configured_jdk


@pytest.mark.parametrize(("version", "major"), [("1.8.0_392", 8), ("11.0.2", 11), ("23", 23), ("26-ea", 26)])
def test_an_unsupported_java_is_reported_or_skipped(tmp_path, monkeypatch, version, major):
    monkeypatch.setenv("JAVA_HOME", str(create_jdk(tmp_path / "configured", version)))
    with pytest.raises(CrawlmillError, match=rf"configured is Java {major}\.\n.*`make setup`"):
        java.find_java_home()
    checkout_jdk = create_jdk(tmp_path / "checkout", "21")
    assert java.find_java_home() == checkout_jdk


def test_an_installer_stub_is_ignored(tmp_path):
    write_executable(tmp_path / "bin/java", "#!/bin/sh\necho Unable to locate a Java Runtime. >&2\nexit 1\n")
    with pytest.raises(CrawlmillError, match="none was found"):
        java.find_java_home()


def test_a_version_manager_shim_resolves_to_its_java_home(real_java_home, tmp_path):
    write_executable(tmp_path / "bin/java", f'#!/bin/sh\nexec "{real_java_home}/bin/java" "$@"\n')
    assert java.find_java_home() == real_java_home
