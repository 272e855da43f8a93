-- The estimators, and the distributions that they need. docs/statistics.md explains them.

create macro _z95() as 1.959963984540054::double;

-- The normal distribution's two-sided tail. DuckDB has no erfc, so this is the midpoint rule on its
-- integral, with the correction for the pole (Matta and Reichel, 1971).
-- A macro's argument is copied wherever it is used, which takes time to plan, so a list of one names it.
create macro _normal_p(statistic) as [least(1,
    abs(z) / sqrt(2) / pi() * exp(-z * z / 2)
        * list_sum([exp(-pow(k / 4, 2)) / (z * z / 2 + pow(k / 4, 2)) for k in range(1, 28, 2)])
    + if(abs(z) < 8, 2 / (1 + exp(4 * pi() * abs(z) / sqrt(2))), 0)
) for z in [statistic]][1];

-- The z whose two-sided tail is `alpha`, by Newton's method on the tail's logarithm.
create macro _normal_z(alpha) as list_reduce(
    [1::double, 2, 3, 4],
    lambda guess, step: [guess + ln(p / alpha) * p * sqrt(pi() / 2) * exp(guess * guess / 2) for p in [_normal_p(guess)]][1],
    sqrt(-2 * ln(alpha))::double
);

-- The chi-squared distribution's upper tail, which for whole degrees of freedom is a finite sum.
create macro _chi_squared_p(x, degrees) as least(1,
    if(degrees % 2 = 1, _normal_p(sqrt(x)), 0) + coalesce(list_sum([
        exp(k / 2 * ln(greatest(x, 1e-300) / 2) - x / 2 - lgamma(k / 2 + 1)) for k in range(degrees - 2, -1, -2)
    ]), 0)
);

-- The chance of at most `most` successes in n trials.
create macro _binomial_cdf(most, n, chance) as list_sum([
    exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) + k * ln(chance) + (n - k) * ln(1 - chance))
    for k in range(most + 1)
]);

create macro _mcnemar_p(wins, losses) as least(1, 2 * _binomial_cdf(least(wins, losses), wins + losses, 0.5::double));

-- One end of Wilson's interval: `side` is -1 or 1.
create macro _wilson(rate, n, side) as case
    when rate = (side + 1) / 2 then rate
    else (rate * n + pow(_z95(), 2) / 2 + side * _z95() * sqrt(n * rate * (1 - rate) + pow(_z95(), 2) / 4))
        / (n + pow(_z95(), 2))
end;

-- The mean of n contrasts and two pseudo-tasks, at +scale and -scale, from their sum and sum of squares.
create macro _centre(n, total) as total / (n + 2);
create macro _standard_error(n, total, squares, scale) as
    sqrt(((squares + 2 * pow(scale, 2)) / (n + 2) - pow(_centre(n, total), 2)) / (n + 2));

-- One end of the cautious interval of contrasts between -1 and 1.
create macro _interval(n, total, squares, side) as case when n > 0 then
    greatest(-1, least(1, _centre(n, total) + side * _z95() * _standard_error(n, total, squares, 1)))
end;

-- Every size of study to 200 tasks, then steps of 1% to 10 million.
create view _sizes as select if(i <= 200, i, round(200 * pow(1.01, i - 200)))::bigint as n from range(1290) as steps(i);
