#!/bin/sh
# Makes the state directory $1 as 0.1 does, and prints its CA's certificate.
set -eu
umask 077
mkdir "$1"
cd "$1"
# One file: the key in PKCS#8, and then the certificate.
openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out ca-key.pem
certificate=$(openssl req -config /dev/null -x509 -key ca-key.pem -days 3650 \
    -subj '/O=Weir/CN=Weir CA 0123456789abcdef' \
    -addext keyUsage=critical,keyCertSign,cRLSign \
    -addext subjectKeyIdentifier=hash \
    -addext authorityKeyIdentifier=none \
    -addext basicConstraints=critical,CA:TRUE,pathlen:0)
echo "$certificate" | tee -a ca-key.pem
