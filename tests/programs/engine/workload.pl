# Work for a real interpreter: parsing, regular expressions, sorting, packing and exceptions.
use strict;
use warnings;

my @words = map { sprintf '%x-%o', $_ * 2654435761 % 65521, $_ } 1 .. 300;
my %seen;
$seen{$_}++ for map { /^([a-f]+)\d*(?=-|[a-f])/ } @words;
print join(',', map { "$_=$seen{$_}" } sort { $seen{$b} <=> $seen{$a} or $a cmp $b } keys %seen), "\n";
for my $word (@words[0 .. 40]) {
    (my $changed = $word) =~ s/(\d+)/$1 * 1.5/ge;
    my $result = eval "use integer; 1000 / (length('$word') % 3)" // $@ =~ s/ at .*//sr;
    printf "%s %s %s %.3f\n", ucfirst reverse($changed), unpack('H*', pack 'w n/a*', 999, $word),
        $result, sqrt length $word;
}
exit 3;
