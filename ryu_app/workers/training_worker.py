"""Entry point of a training worker's process. It imports no library until its first batch arrives."""

import os

from ryu_app.workers.ipc import IpcChannel
from ryu_app.workers.parameters import HEARTBEAT_INTERVAL_SECONDS, WORKER_NICE_INCREMENT
lazy from detectors.adaptation.worker import CandidateTrainer


def run_training_worker(channel: IpcChannel) -> None:
    """Train on each batch from `channel`, on one core at low priority. Send heartbeats between batches."""
    os.environ["OMP_NUM_THREADS"] = "1"
    os.nice(WORKER_NICE_INCREMENT)
    trainer = None
    while True:
        channel.send_heartbeat()
        if message := channel.receive_message(timeout=HEARTBEAT_INTERVAL_SECONDS):
            sequence_number, batch = message
            trainer = trainer or CandidateTrainer()
            channel.send_message((sequence_number, trainer.train_candidate(batch)))
