import pytest

from streamer.errors import ConfigurationError
from streamer.settings import load_settings
from streamer.settings.section import Secret, Section, config_folder
from tests.support import streamer


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.toml").write_text(text, encoding="utf-8")
        return load_settings(tmp_path / "config.toml")

    return load


def test_the_environment_overrides_one_key_and_leaves_its_neighbours(load, monkeypatch):
    monkeypatch.setenv("STREAMER_KAFKA__BOOTSTRAP_SERVERS", "127.0.0.1:1")
    monkeypatch.setenv("STREAMER_MODEL__DEGREE", "2")
    monkeypatch.setenv("STREAMER_INPUT__TIME", "when")
    monkeypatch.setenv("STREAMER_INPUT__FEATURES", '["a", "b"]')
    settings = load(
        'name = "n"\n[kafka]\nbootstrap_servers = "x"\ninput_topic = "t"\nsession_timeout = "1m30s"'
    )
    assert (settings.kafka.bootstrap_servers, settings.kafka.input_topic) == ("127.0.0.1:1", "t")
    assert (settings.model.degree, settings.kafka.session_timeout) == (2, 90)
    assert (settings.input.time, settings.input.features) == (("when",), ("a", "b"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "name: Field required"),
        ('name = "a b"', "name"),
        ("name = ", "not valid TOML"),
        ('name = "n"\n[model]\ndegre = 2', "model.degre: unknown setting"),
        ('name = "n"\n_env_prefix = "x"', "_env_prefix: unknown setting"),
        ('name = "n"\n[model]\nprior_precision = 1', "noise_variance"),
        ('name = "n"\n[model]\ndrift = 0.1', "write a table, such as { std"),
        ('name = "n"\n[reference]\nperiod = 60', "with its unit"),
        ('name = "n"\n[reference]\nsite = "a"\nsite_name = "b"', "only one of"),
        ('name = "n"\n[reference]\nsites = [{key = 1, site = "a"}, {key = 1, site = "b"}]', "same time"),
        ('name = "n"\n[reference]\nsites = "absent.csv"', "cannot read the table"),
        ('name = "n"\n[input]\nranges = { rh = [0, 1] }', "ranges names rh"),
        ('name = "n"\n[input]\nwhere = { flag = [] }', "input.where.flag"),
        ('name = "n"\n[input]\ntarget_std = -1', "standard uncertainty"),
        ('name = "n"\n[output]\nbatch = true\nformat = "avro"', "batch needs"),
        ('name = "n"\n[targets.no2]\ndegree = 0', "targets.no2: degree"),
        ('name = "n"\n[targets.no2]\nfeatures = ["no2"]', "both the target and a feature"),
        ('name = "n"\n[targets."a/b"]', "targets.a/b"),
    ],
)
def test_a_wrong_configuration_is_refused_naming_the_cause(load, text, cause):
    with pytest.raises(ConfigurationError, match=cause):
        load(text)


def test_a_table_of_sites_is_read_beside_the_configuration_in_the_inputs_time_zone(load, tmp_path):
    table = "\ufeffKey;Site;From;Until\r\n007; roof ;;1970-01-02\r\n;;;\r\n007;yard;1970-01-02 00:00Z;\r\n"
    (tmp_path / "sites.csv").write_text(table, encoding="utf-8", newline="")
    settings = load('name = "n"\n[input]\ntimezone = "+01:00"\n[reference]\nsites = "sites.csv"')
    assert settings.reference.stays(settings.input.zone) == {
        "007": [(-float("inf"), 23 * 3.6e6, "roof"), (24 * 3.6e6, float("inf"), "yard")]
    }


def test_a_configuration_error_exits_with_2_and_quotes_no_secret(tmp_path):
    (tmp_path / "config.toml").write_text('name = "n"\n[kafka]\npassword = "hunter2"')
    done = streamer("check", tmp_path / "config.toml", status=2)
    assert "kafka.password: unknown setting" in done.stderr
    assert "hunter2" not in done.stderr


def test_a_variable_for_a_misspelled_section_is_refused(load, monkeypatch):
    monkeypatch.setenv("STREAMER_PORT", "tcp://10.0.0.1:9464")
    load('name = "a"')
    monkeypatch.setenv("STREAMER_MODLE__DEGREE", "2")
    with pytest.raises(ConfigurationError, match="STREAMER_MODLE__DEGREE"):
        load('name = "a"')


def test_a_secret_may_come_from_a_file_beside_the_configuration_and_is_never_printed(tmp_path):
    class Login(Section):
        password: Secret

    (tmp_path / "password").write_text("hunter2\n")
    folder = config_folder.set(tmp_path)
    try:
        logins = Login(password={"file": "password"}), Login(password="hunter2")
        with pytest.raises(ValueError, match="cannot read absent"):
            Login(password={"file": "absent"})
    finally:
        config_folder.reset(folder)
    assert [login.password.get_secret_value() for login in logins] == ["hunter2"] * 2
    assert "hunter2" not in repr(logins) + logins[0].model_dump_json()
