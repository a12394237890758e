import numpy as np

from benchmarks import model_family as family


def aucs(draw, *names):
    data = draw(20_000, np.random.default_rng(0))
    return [family.held_out_auc(name, data) for name in names]


def test_only_factors_carry_over_to_unseen_pairs():
    data = family.unseen_pairs(20_000, np.random.default_rng(0))
    assert len(np.unique(data.ids, axis=0)) == len(data.ids)
    linear, poly2, fm = aucs(family.unseen_pairs, "Linear", "Poly2", "FM")
    assert poly2 < linear + 0.01
    assert fm > linear + 0.15


def test_ffm_beats_fm_where_factors_depend_on_the_other_field():
    fm, ffm = aucs(family.field_dependent, "FM", "FFM")
    assert ffm > fm + 0.05


def test_order_3_beats_order_2_on_a_three_way_signal():
    second, third = aucs(family.three_way, "FM", "FM, order 3")
    assert third > second + 0.15
