"""Life tables (case 19) and moments, in the published layouts with made-up numbers."""

import numpy as np
import pandas as pd
import pytest

import econjax as ej
from econjax.estimation.targets import Targets

SOCIAL_SECURITY = """\
United States life table functions and actuarial functions at 2.3 percent interest
Males
,,,,,,o,..,    ..    (12)
Year,x,q(x),l(x),d(x),L(x),e(x),D(x),12a(x)
2016,0,0.500000,100000,50000,75000,1.50,100000,12.00
2016,1,0.750000,50000,37500,31250,0.75,48000,6.00
2017,1,0.125000,75000,9375,70312,1.50,73000,6.50
2017,0,0.250000,100000,25000,87500,2.00,100000,13.00
"""
MORTALITY_DATABASE = """\
Utopia, Total Population, Life tables (period 1x1), Males\tLast modified: 1 Jan 2023;  Methods Protocol: v6

  Year          Age         mx       qx    ax      lx      dx      Lx       Tx     ex
  2021         108      0.66667  0.50000  0.50      16       8      12       20   1.25
  2021         109            .        .     .       .       .       .        .      .
  2021         110+     0.80000  1.00000  1.25       4       4       5        5   1.25
"""
SURVEY = """\
Educ,YEAR,Age_grp,obs,lnWealth.mean,lnWealth.sd
College,1995,"(20,25]",NA,NA,NA
College,1995,"(30,35]",1200,4.25,1.5
College,1995,"(25,30]",80,-3.125,1.25
College,1995,All,1280,4,1.75
College,All,"(25,30]",90,3.5,1.125
All,1995,"(25,30]",95,2.5,1.375
All,All,"(25,30]",99,2.25,1.625
"""
COLLEGE = {"educ": "college", "Year": 1995}


@pytest.fixture
def file(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        SOCIAL_SECURITY,
        SOCIAL_SECURITY.replace(",", ";").replace(".", ","),
        SOCIAL_SECURITY.replace(",", "\t").upper(),
        "\ufeff" + SOCIAL_SECURITY.replace("\n", "\r\n\r\n") + "Source: an office, 2020\n",
    ],
)
def test_case_19_social_security(file, text):
    survival = ej.read_life_table(file(text), year=2017)
    assert survival.index.name == "age"
    assert list(survival.items()) == [(0, 0.75), (1, 0.875)]


@pytest.mark.parametrize(
    "text", [MORTALITY_DATABASE, MORTALITY_DATABASE.replace("0.", "0,").replace("1.", "1,")]
)
def test_case_19_mortality_database(file, text):
    survival = ej.read_life_table(file(text, "mltper_1x1.txt"))
    assert survival.index.tolist() == [108, 109, 110]
    np.testing.assert_array_equal(survival, [0.5, np.nan, 0])


@pytest.mark.parametrize(
    ("text", "year", "message"),
    [
        (SOCIAL_SECURITY, None, "years 2016 to 2017. Choose with `year=`"),
        (SOCIAL_SECURITY, 1999, "There are `2016`, `2017`"),
        (MORTALITY_DATABASE.replace("108", "105-108"), None, "not for one year"),
        (MORTALITY_DATABASE.replace("0.66667", ""), None, "line 4 has 9 cells"),
        ("age,qx\n60,12.5\n", None, "not a probability"),
        ("age,mx\n60,0.01\n", None, "probability of death"),
        ("sex,age,qx\nf,0,0.1\nf,1,0.2\nm,0,0.3\nm,1,0.4\n", None, "`sex` has `f`, `m`"),
    ],
)
def test_ambiguous_life_tables_name_the_cause(file, text, year, message):
    with pytest.raises(ej.ModelError, match=message):
        ej.read_life_table(file(text), year=year)


@pytest.mark.parametrize("suffix", ["csv", "semicolons", "xlsx", "dta"])
def test_survey_rows_by_age_group_become_targets(file, tmp_path, suffix):
    table, path = pd.read_csv(file(SURVEY)), tmp_path / f"survey.{suffix}"
    {
        "csv": lambda: path.write_text("Wealth by age\n\n" + SURVEY),
        "semicolons": lambda: table.to_csv(path, sep=";", decimal=",", index=False),
        "xlsx": lambda: table.to_excel(path, startrow=2, startcol=1, index=False),
        "dta": lambda: table.rename(columns=lambda c: c.replace(".", "_")).to_stata(path, write_index=False),
    }[suffix]()
    moments = ej.read_moments(path, {"wealth": "lnWealth.mean"}, where=COLLEGE)
    assert moments.index.to_tuples().tolist() == [(21, 25), (26, 30), (31, 35)]
    np.testing.assert_array_equal(moments.wealth, [np.nan, -3.125, 4.25])

    model = {"wealth": np.arange(25.0, 91)}
    assert Targets(moments, model, lambda: range(25, 91)).select(model).tolist() == [28, 33]


def test_default_columns_and_a_choice_of_ages(file):
    moments = ej.read_moments(file(SURVEY), where=COLLEGE, ages=range(25, 33))
    assert moments.to_dict("list") == {"obs": [80], "lnWealth.mean": [-3.125], "lnWealth.sd": [1.25]}


def test_open_groups_thousands_percentages_units_and_notes(file):
    text = """Age group,Wealth,Owners,Remark
years,dollars,,
75 or more,"254,800.5",82%,"two
lines"
Less than 35,"13,900",36%,
All,1,1,
Source: made up
"""
    moments = ej.read_moments(file(text))
    assert moments.index.to_tuples().tolist() == [(-np.inf, 34), (75, np.inf)]
    assert moments.to_dict("list") == {"Wealth": [13900, 254800.5], "Owners": [0.36, 0.82]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SURVEY, "`Educ` has `College`, `All`; `YEAR` has `1995`, `All`"),
        ("age;wealth\n30;1.250\n31;2.500\n", "line 2 has '1.250'.*decimal="),
        ("age,wealth\n30,1,5\n", "line 2 has 3 cells"),
        ("age,wealth\n30,1.5\n31,about 2\n", "line 3 has 'about 2'"),
        ("age,wealth\n30,1.5\nthirty,2\n", "'thirty'.*not an age"),
        ("age,wealth\n30,1.5\n30,2\n", r"repeats on lines \[2, 3\]"),
        ("age,wealth,wealth\n30,1,2\n", "could all be"),
        ("alter,wealth\n30,1.5\n", "age_column="),
        ("age,wealth\n", "no rows"),
        ("", "no line is a header"),
    ],
)
def test_ambiguous_moments_name_the_cause(file, text, message):
    with pytest.raises(ej.ModelError, match=message):
        ej.read_moments(file(text))


def test_options_settle_what_a_file_leaves_open(file, tmp_path):
    path = file("Alter;Vermögen\n30;1.250\n", encoding="cp1252")
    with pytest.raises(ej.ModelError, match="encoding="):
        ej.read_moments(path)
    moments = ej.read_moments(path, age_column="Alter", decimal=",", encoding="cp1252")
    assert moments.to_dict() == {"Vermögen": {30: 1250}}

    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        moments.to_excel(book, sheet_name="men")
        (2 * moments).to_excel(book, sheet_name="women")
    with pytest.raises(ej.ModelError, match="`men`, `women`"):
        ej.read_moments(tmp_path / "two.xlsx")
    assert ej.read_moments(tmp_path / "two.xlsx", sheet="women").iloc[0, 0] == 2500
