"""Runs an einsum and a contraction on a Dask cluster of two processes."""

import numpy
from dask.distributed import Client

import einsmith

module = einsmith.compile("""
contraction energy(X: f64[i, d]) -> E: f64[] {
    E[] = sum[i, j](exp(-sum[d]((X[i, d] - X[j, d]) ^ 2)))
}
""")

if __name__ == "__main__":
    points = numpy.random.default_rng(0).normal(size=(2000, 8))
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        energy = module.energy(points, executor=client)
        gram = einsmith.einsum("id,jd->ij", points, points, executor=client)
    assert numpy.isclose(energy, module.energy(points)) and numpy.allclose(gram, points @ points.T)
