from hill_climb import HillClimb

from acing_cli.testing.contract import check_optimizer


def test_it_keeps_the_contract(tmp_path):
    check_optimizer(HillClimb(), tmp_path)
