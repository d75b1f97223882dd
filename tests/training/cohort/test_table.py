import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from siteblind._util.tables import write_csv
from siteblind.errors import CohortError
from siteblind.model.names import name_key
from siteblind_training.cohort.columns import read_cohort
from siteblind_training.cohort.features import read_features
from siteblind_training.cohort.table import read_table

COLUMNS = ["slide", "site", "label"]
cells = st.text('abé院 ,;"=-0', min_size=1, max_size=6).map(str.strip).filter(bool)


def cohort_from(tmp_path, text):
    (tmp_path / "cohort.csv").write_text(text)
    return read_cohort(tmp_path / "cohort.csv")


@given(
    rows=st.lists(st.lists(cells, min_size=3, max_size=3), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    preamble=st.sampled_from(["", "\ufeff", "Slides; by site, 2026\n\n", "sep=;\n"]),
    case=st.sampled_from([str.lower, str.upper, " {} ".format]),
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path_factory, rows, separator, newline, preamble, case):
    text = io.StringIO(preamble, newline="")
    text.seek(0, io.SEEK_END)
    writer = csv.writer(text, delimiter=separator, lineterminator=newline)
    writer.writerows([list(map(case, COLUMNS)), ["", "", ""], *rows, []])
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_table(path, COLUMNS).to_numpy().tolist() == rows


def test_text_guarded_for_spreadsheets_reads_back_unchanged(tmp_path):
    write_csv(tmp_path / "a.csv", COLUMNS, [["007", "=SUM(1)", "+"]])
    assert read_table(tmp_path / "a.csv", COLUMNS).to_numpy().tolist() == [["007", "=SUM(1)", "+"]]


def test_slide_defaults_to_path_and_patient_to_slide(tmp_path):
    cohort = cohort_from(tmp_path, "path,site,label,patient\na.png,x,IDC,\nb.png,x,ILC,p\n")
    assert (list(cohort.slide), list(cohort.patient)) == (["a.png", "b.png"], ["a.png", "p"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("slide,where,label\na,x,IDC", "no column site"),
        ("site,label\nx,IDC", "no column slide"),
        ("slide,site,label\n", "no rows"),
        ("slide,site,label,Label\na,x,IDC,ILC", "two columns"),
        ("slide,site,label\na,x,IDC\n\nb,,IDC", "line 4: no site"),
        ("slide,site,label\na,#N/A,IDC", "line 2: no site"),
        ("slide,site,label\na,x,IDC\nb,x,idc", "line 3: the label differs from line 2"),
        ("slide,site,label\na,x,IDC\nb,x.,IDC", "line 3: the site differs from line 2"),
        ("slide,site,label\na,x,IDC\na,y,IDC", "line 3: this slide has another site"),
        ("slide,site,patient\na,x,007\nb,y,7", "lines 2, 3: .* same number"),
        ("slide,site,patient\na,x,1.23457E+11", "line 2: .* power of ten"),
        ("slide,site,label\na,Mayo, Rochester,IDC", "line 2: more cells"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(CohortError, match=message):
        cohort_from(tmp_path, text)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.zeros((3, 4)), "3 rows but the cohort has 2"),
        (np.zeros(2), "rows by features"),
        (np.array([[0.0], [np.nan]]), "line 3"),
        (np.array([[{}], [{}]], object), "not a whole NumPy array"),
    ],
)
def test_faulty_features_are_refused(tmp_path, features, message):
    np.save(tmp_path / "features.npy", features)
    with pytest.raises(CohortError, match=message):
        read_features(tmp_path / "features.npy", cohort_from(tmp_path, "slide,site,label\na,x,IDC\nb,y,ILC"))


@pytest.mark.parametrize("header", ["case_id,slide_id", "PATIENT,FILENAME", "Patient ID,Slide-ID"])
def test_clams_and_stamps_columns_are_ours(tmp_path, caplog, header):
    cohort = cohort_from(tmp_path, f"{header},site,label\np,a,x,1\np,b,x,1\n")
    assert (list(cohort.patient), list(cohort.slide), caplog.text) == (["p", "p"], ["a", "b"], "")


@pytest.mark.parametrize("text", ["slide,site,label\na,x,1\n", "slide,site,label,patient\na,x,1,[Unknown]\nb,x,1,p\n"])
def test_slides_that_stand_in_for_patients_are_announced(tmp_path, caplog, text):
    assert cohort_from(tmp_path, text).patient.iloc[0] == "a"
    assert "1 slides name no patient" in caplog.text


@pytest.mark.parametrize("placeholder", ["[Not Available]", "[Discrepancy]", "'--", "not reported"])
def test_a_placeholder_is_no_hospital(tmp_path, placeholder):
    with pytest.raises(CohortError, match="line 3: no site"):
        cohort_from(tmp_path, f"slide,site,label\na,x,1\nb,{placeholder},1\n")


def test_two_unicode_forms_are_one_label(tmp_path):
    assert set(cohort_from(tmp_path, "slide,site,label\na,x,be\u0301nin\nb,x,b\u00e9nin\n").label) == {"b\u00e9nin"}


@pytest.mark.parametrize("form", ['"{:,}"', "{:.3f}", "{:_}", '"{:,.2f}"'])
def test_feature_rows_may_have_thousands_or_decimals(tmp_path, form):
    rows = "".join(f"{row},x,1,{form.format(row).replace('_', '.')}\n" for row in reversed(range(1200)))
    np.save(tmp_path / "features.npy", np.zeros((1200, 2)))
    features = read_features(tmp_path / "features.npy", cohort_from(tmp_path, f"slide,site,label,Feature Row\n{rows}"))
    assert list(features.cohort.slide) == list(map(str, range(1200)))


@given(
    number=st.integers(0, 10**6),
    forms=st.lists(st.sampled_from(["{}", "{:07}", "{}.0", "{},00", "'{:03}", "{:,}"]), min_size=2),
)
def test_a_number_is_one_patient_site_and_label_however_it_is_written(tmp_path_factory, number, forms):
    rows = "".join(f"s{line}" + f";{form.format(number)}" * 3 + "\n" for line, form in enumerate(forms))
    cohort = cohort_from(tmp_path_factory.getbasetemp(), f"slide;patient;site;label\n{rows}")
    assert list(cohort[["patient", "site", "label"]].nunique()) == [1, 1, 1]
    assert name_key(cohort.patient.iloc[0]) == str(number)


def test_names_that_only_look_like_one_number_stay_apart(tmp_path):
    cohort = cohort_from(tmp_path, "slide,site,label\n01,x,1.1\n1,x,1.10\n2,x,10\n3,x,1\n")
    assert (cohort.slide.nunique(), cohort.label.nunique()) == (4, 4)


@pytest.mark.parametrize(("labels", "read"), [("+ - --", "+ - "), ("2+ - NA", "2+ - "), ("IDC - ILC", "IDC  ILC")])
def test_a_dash_is_a_label_only_beside_a_plus(tmp_path, labels, read):
    rows = "".join(f"s{line},x,{label}\n" for line, label in enumerate(labels.split()))
    assert " ".join(cohort_from(tmp_path, f"slide,site,label\n{rows}").label) == read


@pytest.mark.parametrize("name", ["Hospital", "centre", "Site ID", "institution"])
def test_other_names_for_the_site_are_read(tmp_path, name):
    assert list(cohort_from(tmp_path, f"slide,{name}\na,North\n").site) == ["North"]
