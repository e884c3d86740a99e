"""Reading, feature extraction, scoring and aggregation on a Spark cluster, partitioned by time.

Tasks run the same code as a single process. Training, the anomaly detectors and the policy run on the
driver, in order of time.
"""

from detectors.spark.cluster import ClusterTrace, open_cluster_trace

__all__ = ["ClusterTrace", "open_cluster_trace"]
