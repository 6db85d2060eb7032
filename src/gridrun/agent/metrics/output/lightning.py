"""Tells the fresh values in Lightning's progress bar from the stale ones.

Its suffix shows each value until it is logged again, so `val_loss` stays through the next epoch.
An unchanged value is a point only if what logs it has run: validation may give the same twice.
"""

from dataclasses import dataclass, field

from gridrun.agent.metrics.output.bars import MOST_VALUES, Add, Drawing, same
from gridrun.agent.metrics.output.words import is_held_out


@dataclass(slots=True)
class _Epoch:
    last: Drawing
    is_rich: bool
    is_lone: bool  # away from a terminal, rich draws a bar once, when it is over
    drawn: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    given: dict[str, float] = field(default_factory=dict)
    has_validated: bool = False
    is_validating: bool = False  # some versions go on drawing the epoch's bar meanwhile
    has_validated_at_end: bool = False
    is_fresh: bool = False  # drawn since validation ended
    is_over: bool = False


class LightningBar:
    def __init__(self, add: Add) -> None:
        self._add = add
        self._shown: dict[str, float] = {}
        self._of_validation: set[str] = set()
        self._epoch: _Epoch | None = None

    def draw(self, drawing: Drawing, *, is_rich: bool = False) -> None:
        epoch = self._epoch
        if epoch and is_rich and not drawing.n and drawing.epoch == (epoch.last.epoch or 0) + 1:
            # Rich draws by the clock, so an epoch's results may first show as the next begins.
            epoch.is_over = True
        elif epoch and epoch.last.epoch == drawing.epoch and drawing.n >= epoch.last.n:
            epoch.last, epoch.is_lone = drawing, False
        else:
            self.finish()
            epoch = self._epoch = _Epoch(drawing, is_rich, is_lone=is_rich and drawing.n > 0)
        epoch.is_fresh = epoch.has_validated and not epoch.is_validating
        self.show(drawing.values)

    def show(self, values: dict[str, float]) -> None:
        if (epoch := self._epoch) is None:
            return
        for name, value in values.items():
            if name in self._shown:
                is_changed = not same(self._shown[name], value)
            elif len(self._shown) < MOST_VALUES:
                is_late = epoch.has_validated or epoch.is_over
                if is_late or is_held_out(name):
                    self._of_validation.add(name)
                is_changed = is_late or not is_held_out(name)  # or else it is the sanity check's
            else:
                continue
            self._shown[name] = value
            epoch.drawn.add(name)
            if is_changed:
                epoch.changed.add(name)

    def validate(self) -> None:
        if epoch := self._epoch:
            epoch.has_validated, epoch.is_fresh = True, False
            epoch.is_validating = not epoch.is_rich  # until tqdm erases validation's bar
            epoch.has_validated_at_end = epoch.last.is_full

    def erase(self) -> None:
        if self._epoch:
            self._epoch.is_validating = False

    def settle(self) -> None:
        """Give what cannot be stale, though the epoch may not be over."""
        if (epoch := self._epoch) is None or not epoch.last.is_full:
            return
        has_results = epoch.is_over or (epoch.is_fresh and epoch.has_validated_at_end)
        for name in self._shown:
            is_due = name in epoch.changed
            if name in self._of_validation:
                # Training's means come a drawing later, and rich's lines come one by one.
                is_whole = not epoch.is_rich and not name.endswith("_epoch")
                is_due = has_results and (is_due or is_whole)
            if is_due or (epoch.is_lone and name in epoch.drawn):
                self._give(epoch, name)

    def finish(self) -> None:
        """The epoch is over, or was cut short."""
        epoch, self._epoch = self._epoch, None
        if epoch and epoch.last.n:
            for name in filter(epoch.drawn.__contains__, self._shown):
                has_run = epoch.is_fresh if name in self._of_validation else epoch.last.is_full
                if has_run or epoch.is_lone or name in epoch.changed:
                    self._give(epoch, name)

    def _give(self, epoch: _Epoch, name: str) -> None:
        value = self._shown[name]
        if not same(epoch.given.get(name), value):
            epoch.given[name] = value
            self._add(name, value, epoch.last.epoch)
