"""The methods of the papers, and the closed forms that give the default solver its starts."""
