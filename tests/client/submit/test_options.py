import pytest

from gridrun.client.submit.options import with_params


@pytest.mark.parametrize(
    ("args", "params", "appended"),
    [
        ("", "fit --lr 1", "fit --lr 1"),
        ("--lr 9", "--lr 1 --bs 2", "--bs 2"),
        ("--lr=9", "--lr -1 --bs 2", "--bs 2"),
        ("--lr 9", "--lr=1 fit", "fit"),
        ("--lr 9", "--lr 1 optional(--amp)", "optional(--amp)"),
        ("--lr 9", "--lr 1 depth=2", "depth=2"),
        ("--layers 9", "--layers 1 2 3 --bs 2", "--bs 2"),
        ("--set a=9", "--set b=1 --bs 2", "--bs 2"),
        ("--amp", "--amp depth=2 fit", "depth=2 fit"),
        ("--amp --lr 9", "--amp optional(--ema)", "optional(--ema)"),
        ("--amp", "optional(--amp)", ""),
        ("optional(--amp) x", "--amp fit", "fit"),
        ("depth=9", "depth=1 width=2", "width=2"),
    ],
)
def test_the_command_line_replaces_a_files_param_and_nothing_else(args, params, appended):
    assert with_params(args.split(), params.split()) == args.split() + appended.split()
