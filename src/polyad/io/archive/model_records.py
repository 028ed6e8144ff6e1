"""What files hold of the classes in an estimator's state."""

from polyad.runtime.record import Record

RECORDS = {
    "ChainSums": Record("latent.markov.method.ChainSums", "sums tail lengths run columns"),
    "Columns": Record("data.columns.Columns", "mean variances covariance kept"),
    "Framed": Record("latent.spectral.batches.Framed", "head frame sums"),
    "Gaussians": Record("distributions.gaussian.Gaussians", "means covariances kind kept"),
    "PackedSums": Record("moments.sums.PackedSums", "values shift order"),
    "Regression": Record("latent.mixture.regression.Regression", "coefficients mean covariance"),
    "SampleSums": Record("latent.spectral.batches.SampleSums", "second framed"),
    "Sketch": Record("latent.spectral.batches.Sketch", "across squares"),
    "Spread": Record("latent.resampling.ModelSpread", "bars unstable is_simulated"),
    "Stream": Record(
        "latent.mixture.streams.Stream",
        "rows keys weights emission masses folded searched restarted",
    ),
    "Sums": Record("moments.sums.Sums", "total shifts"),
    "Tally": Record("data.categories.Tally", "categories codes counts scales"),
    "Thinned": Record("latent.spectral.batches.Thinned", "tally share"),
    "ViewSums": Record("latent.mixture.multiview.ViewSums", "second framed"),
    "WordSums": Record("latent.topics.WordSums", "framed lengths totals"),
}
