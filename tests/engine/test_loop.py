import random

from toolkit.engine.loop import TrainingLoop
from toolkit.engine.state.batches import Batches


class Counting(TrainingLoop):
    def __init__(self):
        super().__init__()
        self._batches, self.seen, self.states = Batches([10, 20, 30], seed=0), [], {}

    def run_step(self, batch):
        self.seen.append(batch + random.random())
        return {"total_loss": 0.0}

    def _between_steps(self, stop):
        self.states[self.iter] = self._capture()


def test_a_trainer_without_a_model_or_options_resumes_exactly():
    (unbroken := Counting())._run(7)
    (resumed := Counting())._restore(unbroken.states[4])
    resumed._run(7)
    assert [int(value) for value in resumed.seen] == [20, 30, 10]
    assert resumed.seen == unbroken.seen[4:]
