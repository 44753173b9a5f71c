"""scikit-learn's own checks of the estimators. None is expected to fail."""

import pytest
from sklearn.utils import estimator_checks

from factorline_training.estimators import TableClassifier, TableRegressor, TextClassifier


@pytest.mark.long
@estimator_checks.parametrize_with_checks([TableClassifier(), TableRegressor()])
def test_table_estimators_pass_the_check(estimator, check):
    check(estimator)


@pytest.mark.long
def test_table_estimators_check_the_column_names_of_data_frames():
    estimator_checks.check_dataframe_column_names_consistency("TableRegressor", TableRegressor())


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_estimators_unfitted,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_mixin_order,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_set_params,
        estimator_checks.check_valid_tag_types,
    ],
)
def test_the_text_classifier_passes_the_check(check):
    """The other checks fit to a matrix of numbers, so scikit-learn skips them for any estimator of texts."""
    check("TextClassifier", TextClassifier())
