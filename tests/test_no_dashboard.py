import distributed


def test_a_local_cluster_opens_no_dashboard_port():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        (worker,) = cluster.scheduler.workers.values()
        assert not cluster.scheduler.services and not worker.services
